"""A certificate for loopback, from an authority that lasts as long as one server."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import trustme

from tests.servers.running import HOST


@contextmanager
def certificate() -> Iterator[tuple[ssl.SSLContext, str]]:
    """The server's context, and the file by which a client trusts it."""
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(context)
    with authority.cert_pem.tempfile() as ca_file:
        yield context, ca_file
