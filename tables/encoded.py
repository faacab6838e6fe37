"""Typed values in a table of bytes."""

from collections.abc import Iterator, MutableMapping
from typing import TypeVar

import msgspec

Value = TypeVar("Value")
Store = MutableMapping[str, bytes]


class Encoded(MutableMapping[str, Value]):
    """`store` is a Faust table, or a dict where there is no broker. The values are JSON."""

    def __init__(self, store: Store, kind: type[Value]) -> None:
        self._store, self._decoder = store, msgspec.json.Decoder(kind)

    def __getitem__(self, key: str) -> Value:
        return self._decoder.decode(self._store[key])

    def __setitem__(self, key: str, value: Value) -> None:
        self._store[key] = msgspec.json.encode(value)

    def __delitem__(self, key: str) -> None:
        del self._store[key]

    def __contains__(self, key: object) -> bool:
        return key in self._store

    def __iter__(self) -> Iterator[str]:
        return iter(self._store)

    def __len__(self) -> int:
        return len(self._store)
