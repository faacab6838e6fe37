"""What uploads have in common on every kind of place."""

import posixpath
import uuid
from collections.abc import AsyncIterable, AsyncIterator


def new_temp_name() -> str:
    """Holds nothing of the final name, so it is never too long and matches no pattern of the partner's."""
    return f".streamapp-{uuid.uuid4().hex}.tmp"


def beside(path: str, name: str) -> str:
    return posixpath.join(posixpath.dirname(path), name)


async def blocks(content: AsyncIterable[bytes], size: int) -> AsyncIterator[tuple[bytes, bool]]:
    """Regroups `content` into blocks of `size`, each with whether it is the last. There is always one."""
    pending = bytearray()
    async for piece in content:
        pending += piece
        while len(pending) > size:
            yield bytes(pending[:size]), False
            del pending[:size]
    yield bytes(pending), True
