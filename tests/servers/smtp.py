"""A mail server that keeps what it is sent."""

import asyncio
import email
import email.policy
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from email.message import EmailMessage
from typing import Literal

from aiosmtpd.smtp import SMTP, AuthResult

from tests.servers.running import HOST, in_thread
from tests.servers.tls import certificate

USER, PASSWORD = "intake", "a-mail-password"


@dataclass
class SmtpServer:
    options: dict[str, object]
    url: str = ""
    port: int = 0
    answer: str = "250 OK"  # to a message; set it to make the server refuse
    refusals: dict[str, str] = field(default_factory=dict)  # the answers to certain recipients
    messages: list[EmailMessage] = field(default_factory=list)
    recipients: list[list[str]] = field(default_factory=list)  # of each message, by its envelope

    async def handle_RCPT(self, _server, _state, envelope, address, _options) -> str:
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, _server, _state, envelope) -> str:
        if self.answer.startswith("250"):
            self.recipients.append(envelope.rcpt_tos)
            self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return self.answer


@contextmanager
def smtp_server(security: Literal["starttls", "tls", "none"] = "starttls") -> Iterator[SmtpServer]:
    with certificate() as (context, ca_file):
        login = {"user": USER, "password": PASSWORD, "ca_file": ca_file}
        addresses = {"sender": "streamapp@bank.example", "to": "ops@bank.example"}
        server = SmtpServer(addresses | ({"starttls": False} if security == "none" else login))
        with in_thread(_listen(server, security, context)) as server.port:
            server.url = f"{'smtps' if security == 'tls' else 'smtp'}://{HOST}:{server.port}"
            yield server


def _authenticate(_server, _state, _envelope, _mechanism, login) -> AuthResult:
    return AuthResult(success=tuple(login) == (USER.encode(), PASSWORD.encode()), handled=False)


@asynccontextmanager
async def _listen(server: SmtpServer, security: str, context: ssl.SSLContext) -> AsyncIterator[int]:
    settings = {
        "starttls": {"tls_context": context, "require_starttls": True, "auth_required": True},
        "tls": {"auth_require_tls": False},  # aiosmtpd counts only STARTTLS as TLS
        "none": {},
    }[security]
    async with await asyncio.get_running_loop().create_server(
        lambda: SMTP(server, hostname="mail.bank.example", authenticator=_authenticate, **settings),
        HOST,
        0,
        ssl=context if security == "tls" else None,
    ) as listener:
        yield listener.sockets[0].getsockname()[1]
