"""State in a folder: one process, and outputs at least once."""

import contextlib
import fcntl
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from stream_lms.errors import UserError

from ..broker.connection import Connection
from ..broker.groups import Grant
from ..broker.internals.sending import Sender
from ..options import ConsumeOptions
from .checkpoints import MANIFEST, Changes, Records
from .history import Entry
from .outputs import Outputs, open_sender
from .reading import Copy, explaining_damage
from .shards import Checkpoint

DATABASE = "state.sqlite"
SCHEMA = """
    PRAGMA page_size = 32768;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS records (name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS snapshots (name TEXT PRIMARY KEY, value BLOB NOT NULL);
"""


@contextlib.contextmanager
def _explained(folder: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot use the state in folder {folder!r}: {reason}.") from error


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Be the folder's only writer. The system releases the lock however the process ends."""
    with _explained(folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        lock = Path(folder, "lock").open("w")  # noqa: SIM115
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another consumer is using --state-dir {folder!r}.") from None
        yield


def _select(folder: str, query: str, *parameters: str) -> Records:
    path = Path(folder, DATABASE)
    with _explained(folder):
        if not path.exists():
            return {}
        with contextlib.closing(sqlite3.connect(path)) as database:
            return dict(database.execute(query, parameters))


def read_folder(folder: str) -> Records:
    """The last checkpoint, whole, even while a consumer writes the next."""
    return _select(folder, "SELECT name, value FROM records")


def read_manifest(folder: str) -> bytes | None:
    return _select(folder, "SELECT name, value FROM records WHERE name = ?", MANIFEST).get(MANIFEST)


def copy_folder(folder: str) -> Copy:
    copy, records = Copy(), read_folder(folder)
    for name in sorted(records, key=MANIFEST.__eq__):
        copy.add(name, records[name])
    copy.check()
    return copy


class StateDir:
    """Needs a connection only to write outputs."""

    keeps_snapshots = True

    def __init__(
        self, connection: Connection | None, options: ConsumeOptions, folder: str, outputs: Outputs
    ) -> None:
        self._outputs = outputs
        self._connection, self._options, self._folder = connection, options, folder
        self._sender: Sender | None = None
        with _explained(folder):
            self._database = sqlite3.connect(Path(folder, DATABASE))
            self._database.executescript(SCHEMA)

    def take_over(self, owned: Collection[int], gained: Collection[int]) -> None:
        if self._connection and (self._options.output_topic or self._options.dead_letter_topic):
            self._sender = open_sender(self._connection)

    def read(self, shards: Collection[int]) -> dict[int, Copy]:
        with explaining_damage(self._options):
            return {0: copy_folder(self._folder)}

    def read_snapshot(self, shard: int, entry: Entry) -> Records:
        query = "SELECT name, value FROM snapshots WHERE name GLOB ?"
        return _select(self._folder, query, f"{entry.number}/*")

    def commit(self, checkpoints: Sequence[Checkpoint], grant: Grant) -> None:
        """Outputs go first: a crash between the two steps repeats them, and loses none."""
        (checkpoint,) = checkpoints
        if self._sender is not None:
            self._outputs.send(self._sender, 0, checkpoint.sequence - 1, checkpoint.unsent)
            self._sender.flush()
        with _explained(self._folder), self._database:
            self._write("snapshots", checkpoint.snapshots)
            self._write("records", checkpoint.changes)

    def _write(self, table: str, changes: Changes) -> None:
        for name, value in changes.items():
            if value is None:
                self._database.execute(f"DELETE FROM {table} WHERE name = ?", (name,))
            else:
                self._database.execute(f"REPLACE INTO {table} VALUES (?, ?)", (name, value))

    def close(self) -> None:
        self._database.close()
        if self._sender is not None:
            self._sender.close()
