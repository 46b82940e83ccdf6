"""Opening a path or standard input, and cutting its text into blocks of whole lines."""

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from ..errors import LimitError, UserError

Source = str | os.PathLike[str]
STANDARD_INPUT = "-"
BLOCK_BYTES = 2**21
LONGEST_LINE = 2**26


@dataclass(frozen=True, slots=True)
class Input:
    """An open file, already decompressed."""

    name: str
    stream: IO[bytes]
    head: bytes  # the stream's first bytes, still unread
    stored: IO[bytes]  # the same file before decompression
    size: int | None  # None for a pipe

    def fraction_read(self) -> float | None:
        return self.stored.tell() / self.size if self.size else None


def shown(path: Source) -> str:
    """A file's name as text that can be written anywhere, whatever bytes it is made of."""
    return (
        "standard input" if path == STANDARD_INPUT else os.fsencode(path).decode(errors="replace")
    )


@contextmanager
def open_input(path: Source) -> Iterator[Input]:
    """Open a file or `-`. Faults of the file met inside the block become UserErrors."""
    name = shown(path)
    with ExitStack() as stack:
        try:
            stored = sys.stdin.buffer if path == STANDARD_INPUT else Path(path).open("rb")  # noqa: SIM115
        except OSError as error:
            raise UserError(f"Cannot read {name}: {error.strerror}.") from None
        if path != STANDARD_INPUT:
            stack.enter_context(stored)
        size = os.fstat(stored.fileno()).st_size if stored.seekable() else None
        try:
            stream: IO[bytes] = stored
            head = cast(io.BufferedReader, stored).peek()
            if head.startswith(b"\x1f\x8b"):
                unzipped = stack.enter_context(gzip.GzipFile(fileobj=stored))
                stream, head = cast(IO[bytes], unzipped), unzipped.peek(1024)
            if not head:
                raise UserError(f"{name} is empty.")
            yield Input(name, stream, head, stored, size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"{name} is a damaged or incomplete gzip file: {error}.") from None
        except UnicodeError as error:
            raise UserError(
                f"{name} is not {getattr(error, 'encoding', 'such')} text. "
                "Name its encoding with --encoding, such as cp1252 or utf-16."
            ) from None


def line_blocks(source: Input, encoding: str, *, table: bool) -> Iterator[bytes]:
    """UTF-8 blocks of whole lines. A table's blocks never end inside a quoted field."""
    chunks = _full_chunks(source.stream) if table or source.size else _live_chunks(source.stream)
    if codecs.lookup(encoding).name != "utf-8":
        chunks = codecs.iterencode(codecs.iterdecode(chunks, encoding), "utf-8")
    chunk, rest = next(chunks, b"").removeprefix(codecs.BOM_UTF8), b""
    if b"\0" in chunk[:4]:
        raise UnicodeDecodeError(encoding, chunk[:4], 0, 4, "text does not start with a null")
    while chunk:
        # A table's last block is whole, so that its closing rows are seen together.
        following = next(chunks, b"") if table else None
        end = len(chunk) if following == b"" else _last_line_end(chunk, len(chunk))
        if following:
            end = _outside_quotes(rest, chunk, end)
        if end:
            yield b"".join((rest, memoryview(chunk)[:end]))
            rest = b""
        rest += chunk[end:]
        if len(rest) > LONGEST_LINE:
            raise LimitError(f"{source.name} has a line longer than {LONGEST_LINE >> 20} MB.")
        chunk = next(chunks, b"") if following is None else following
    if rest:
        yield rest


def _full_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """The same chunks from a file and from a pipe. A short last one joins the one before."""
    chunk = stream.read(BLOCK_BYTES)
    while len(following := stream.read(BLOCK_BYTES)) == BLOCK_BYTES:
        yield chunk
        chunk = following
    yield chunk + following


def _live_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Whatever has arrived, so that `tail -f` is not kept waiting for a full block."""
    while chunk := cast(io.BufferedReader, stream).read1(BLOCK_BYTES):
        yield chunk


def _last_line_end(chunk: bytes, before: int) -> int:
    return chunk.rfind(b"\n", 0, before) + 1 or chunk.rfind(b"\r", 0, before) + 1


def _outside_quotes(rest: bytes, chunk: bytes, last_end: int) -> int:
    """The last line end with an even number of quotes before it."""
    if b'"' not in chunk and b'"' not in rest:
        return last_end
    end, quotes = last_end, rest.count(b'"') + chunk.count(b'"', 0, last_end)
    while end and quotes % 2:
        earlier = _last_line_end(chunk, end - 1)
        end, quotes = earlier, quotes - chunk.count(b'"', earlier, end)
    # With no such line end, the odd quote is a stray one, as in 5" pipe.
    return end or last_end
