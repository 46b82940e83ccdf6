"""JSON messages. Each is decoded alone, so a bad one cannot shift its neighbours."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator
from typing import Any

import msgspec
import numpy as np

from ...arrays import Ints
from ...errors import LimitError
from ..values import Cells, Reader
from .envelopes import unwrapped
from .moulds import Moulder
from .objects import Objects
from .protocol import Listener, Refusal

SLOW_RUN = 64  # messages decoded without a mould before one is tried again
IN_CACHE = 512  # messages whose objects are made and freed together, so that their memory is reused


def parse(data: bytes) -> Any:
    if not data.strip():
        raise Refusal("malformed", "the message is empty")
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            if b"NaN" not in data and b"Infinity" not in data:
                raise
            # Python's own encoder writes these two words, so real topics hold them.
            value = json.loads(data.decode())
            msgspec.json.encode(value)  # refuses lone surrogates, as the first decoder does
            return value
    except (ValueError, RecursionError) as error:
        raise Refusal("malformed", f"the message is not one JSON object: {error}") from None


class Json:
    """Learns the shape of the messages to go faster. What it yields never depends on that."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._moulder = reader, Moulder(reader)

    def decode(self, payloads: list[bytes], source: Ints, listener: Listener) -> Iterator[Cells]:
        if self._reader.job.envelope:
            payloads, source = unwrapped(payloads, source, self._reader.job, listener)
        done = 0
        while done < len(payloads):
            rest = payloads[done:], source[done:], listener
            done += (yield from self._moulded(*rest)) or (yield from self._any_shape(*rest))

    def _moulded(
        self, payloads: list[bytes], source: Ints, listener: Listener
    ) -> Generator[Cells, None, int]:
        """Decode up to the first good message of another shape; return how many that was."""
        mould = self._moulder.mould
        if mould is None or any(map(self._reader.kind, mould.containers)):
            return 0
        columns: dict[str, list[Any]] = {path: [] for path in mould.scalars}
        numbers, kept, done, fits = bytearray(), np.ones(len(payloads), bool), 0, True
        while fits and done < len(payloads):
            rows: list[Any] = []
            try:  # `extend` keeps what it had decoded when one fails
                rows.extend(map(mould.decode, payloads[done : done + IN_CACHE]))
                done += len(rows)
            except (ValueError, RecursionError):
                done += len(rows) + 1
                try:
                    rows.append(msgspec.convert(parse(payloads[done - 1]), mould.struct))
                except Refusal as refusal:
                    listener.refuse(int(source[done - 1]), *refusal.args)
                    kept[done - 1] = False
                except (msgspec.ValidationError, OverflowError):
                    done, fits = done - 1, False
            numbers += mould.spread(rows, columns)
        if len(source := source[:done][kept[:done]]):
            block = np.frombuffer(numbers).reshape(len(source), len(mould.numbers))
            yield self._reader.from_columns(columns, source, (mould.numbers, block.T))
        return done

    def _any_shape(
        self, payloads: list[bytes], source: Ints, listener: Listener
    ) -> Generator[Cells, None, int]:
        objects, single, done = Objects(self._reader, listener), [], 0
        for payload, index in zip(payloads[:SLOW_RUN], source.tolist(), strict=False):
            done += 1
            try:
                if not objects.add(value := parse(payload), index):
                    single.append(value)
            except Refusal as refusal:
                listener.refuse(index, *refusal.args)
            except LimitError as error:
                listener.refuse(index, "limit", str(error))
            if objects.full:
                break
        yield from objects.cells()
        if single:
            self._moulder.learn(single, objects.widest)
        return done
