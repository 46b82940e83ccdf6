"""Arrow arrays and NumPy's. `to_numpy` and `array` import pandas, which outlasts a small job."""

from __future__ import annotations

from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Flags, Floats, Ints
from .scalars import as_json
from .times import read_iso

if TYPE_CHECKING:
    import pyarrow as pa

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def values(array: pa.Array, dtype: type[np.generic], null: float) -> Any:
    """The values of an array whose type has this layout."""
    validity, data = array.buffers()[:2]
    stop = array.offset + len(array)
    found = np.frombuffer(data or b"", dtype, stop)[array.offset :]
    if not array.null_count:
        return found
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=stop, bitorder="little")
    return np.where(valid[array.offset :], found, null)


def of_integers(integers: Ints) -> pa.Array:
    import pyarrow as pa

    return pa.Array.from_buffers(pa.int64(), len(integers), [None, pa.py_buffer(integers)])


def of_texts(texts: list[str]) -> pa.Array:
    import pyarrow as pa

    encoded = [text.encode() for text in texts]
    parts = np.cumsum([0, *map(len, encoded)], dtype=np.int32), b"".join(encoded)
    return pa.StringArray.from_buffers(len(texts), *map(pa.py_buffer, parts))


def holds_containers(kind: pa.DataType) -> bool:
    """Whether a cell of this type may be an object or a list."""
    import pyarrow as pa

    if pa.types.is_union(kind):
        return any(holds_containers(field.type) for field in kind)
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return holds_containers(kind.value_type)
    return bool(pa.types.is_nested(getattr(kind, "storage_type", kind)))


def vector_items(array: pa.Array, most: int) -> list[pa.Array] | None:
    """A column for each place, if all rows are lists of floats of one length, up to `most`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    if not isinstance(array.type, lists) or not pa.types.is_floating(array.type.value_type):
        return None
    size, *others = pc.list_value_length(array).unique().to_pylist()
    if others or not size or size > most:
        return None
    items, starts = array.flatten().cast(pa.float64()), size * np.arange(len(array))
    return [items.take(of_integers(starts + place)) for place in range(size)]


def objects(data: pa.Table | pa.ChunkedArray) -> list[Any]:
    """Python's values. A map becomes an object, as in JSON."""
    return data.to_pylist(maps_as_pydicts="lossy")  # type: ignore[no-any-return]


def numbers(array: pa.Array) -> Floats | None:
    """None unless the array's type is numeric."""
    import pyarrow as pa

    kind, types = array.type, pa.types
    if types.is_decimal(kind):  # by way of text, to round as JSON's numbers do
        array = array.cast(pa.string())
    elif not (types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)):
        return None
    floats = array if kind == pa.float64() else array.cast(pa.float64(), safe=False)
    found: Floats = values(floats, np.float64, nan)
    return found


def times(array: pa.Array) -> Floats | None:
    """What `read_iso` gives for timestamps, or for text that is all ISO, in UTC or in no zone."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if array.type in (pa.string(), pa.large_string()):
        first = (array.drop_null() if array.null_count else array)[:1].to_pylist()
        if not first or np.isnan(read_iso(first[0])) or pc.starts_with(array, "0000").true_count:
            return None  # Arrow has a year 0, and Python has not
        zone = None if pc.ends_with(array, "Z").false_count else "UTC"
        try:
            array = array.cast(pa.timestamp("us", zone))
        except pa.ArrowInvalid:
            return None
    elif not pa.types.is_timestamp(array.type):
        return None
    elif array.type.tz:
        array = pc.local_timestamp(array)
    never, per_second = np.iinfo(np.int64).min, _PER_SECOND[array.type.unit]
    ticks = values(array, np.int64, never)
    seconds = ticks // 1000 / 10**6 if per_second > 10**6 else ticks / per_second
    return np.where(ticks == never, nan, seconds)


def coded(array: pa.Array) -> tuple[list[Any], Ints]:
    """The distinct values as JSON would hold them, and each row's index among them or -1."""
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count == len(array):
        return [], np.full(len(array), -1)
    if pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType):
        # A union or a UUID, say, which Arrow cannot hash.
        return list(map(as_json, array.to_pylist())), np.arange(len(array))
    encoded = array.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    if not isinstance(distinct[0], str):
        distinct = list(map(as_json, distinct))
    return distinct, values(encoded.indices, np.int32, -1).astype(np.int64)


def flags(mask: pa.Array) -> Flags:
    """A null is False."""
    found: Flags = values(mask.cast("uint8"), np.uint8, 0) > 0
    return found
