"""Some fields of stored rows as columns. That is several times faster than restoring the records."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from streamapp.pipeline.shape import Shape
from streamapp.runtime.rows import RecordRow


def named_columns(shape: Shape, rows: Sequence[RecordRow], names: Iterable[str]) -> dict[str, list[Any]]:
    """The values that the restored records would have."""
    wanted = set(names)
    types = {index: field.stored_type for index, field in enumerate(shape.fields) if field.name in wanted}
    return {shape.fields[index].name: column for index, column in columns_at(rows, types).items()}


def columns_at(rows: Sequence[RecordRow], types: Mapping[int, Any]) -> dict[int, list[Any]]:
    """`types` has the index of each wanted field, and the type to read it as."""
    if not types:
        return {}
    decode = _decoder(tuple(types.get(index, msgspec.Raw) for index in range(max(types) + 1)))
    decoded = decode(f"[{','.join([row.fields for row in rows])}]")
    return {index: list(map(attrgetter(f"field{index}"), decoded)) for index in types}


@lru_cache(maxsize=128)
def _decoder(types: tuple[Any, ...]) -> Callable[[str], list[Any]]:
    fields = [(f"field{index}", own) for index, own in enumerate(types)]
    row: Any = msgspec.defstruct("Row", fields, array_like=True, gc=False)
    return msgspec.json.Decoder(list[row]).decode
