"""Throwaway servers on loopback. Each is a plain `with` block that works in sync and async tests alike."""

from tests.servers.link import Link, link_to
from tests.servers.s3 import S3Server, s3_server
from tests.servers.sftp import SftpServer, asyncssh_server, openssh_server
from tests.servers.smtp import SmtpServer, smtp_server
from tests.servers.sqs import SqsServer, sqs_server
from tests.servers.webhook import WebhookServer, webhook_server

__all__ = [
    "Link",
    "S3Server",
    "SftpServer",
    "SmtpServer",
    "SqsServer",
    "WebhookServer",
    "asyncssh_server",
    "link_to",
    "openssh_server",
    "s3_server",
    "smtp_server",
    "sqs_server",
    "webhook_server",
]
