"""What a message format does, and how it reports what it cannot read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from ...arrays import Ints
from ...errors import LimitError, UserError
from ..job import Job
from ..values import Cells

# What a message's rows count for against `--max-message-bytes`, however tightly they are packed.
CELL_BYTES, ROW_BYTES = 8, 64


class Listener(NamedTuple):
    refuse: Callable[[int, str, str], None]  # a message's index, the reason, the detail
    warn: Callable[[str, str], None]  # a subject, and a notice that is said once for it
    skip: Callable[[str], None]  # a message that is in order and has no row: one of `SKIPS`


class Format(Protocol):
    def decode(self, payloads: list[bytes], source: Ints, listener: Listener) -> Iterator[Cells]:
        """The rows of these messages, in order. `source` gives each message's index."""


class Refusal(Exception):
    """One message cannot be read. The arguments are the reason and the detail."""


def refusal_of(error: UserError) -> Refusal:
    return Refusal("limit" if isinstance(error, LimitError) else "malformed", str(error))


def too_large(job: Job) -> Refusal:
    limit = job.max_message_bytes
    return Refusal("too_large", f"its rows unpack to over --max-message-bytes {limit}")
