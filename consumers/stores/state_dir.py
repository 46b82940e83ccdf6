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
from ..runtime.shards import Checkpoint
from .checkpoints import Records
from .outputs import open_sender, send_outputs

DATABASE = "state.sqlite"
SCHEMA = """
    PRAGMA page_size = 32768;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS records (name TEXT PRIMARY KEY, value BLOB NOT NULL);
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


def read_folder(folder: str) -> Records:
    """The last checkpoint, whole, even while a consumer writes the next."""
    path = Path(folder, DATABASE)
    with _explained(folder):
        if not path.exists():
            return {}
        with contextlib.closing(sqlite3.connect(path)) as database:
            return dict(database.execute("SELECT name, value FROM records"))


class StateDir:
    def __init__(self, connection: Connection, options: ConsumeOptions, folder: str) -> None:
        self._connection, self._options, self._folder = connection, options, folder
        self._sender: Sender | None = None
        with _explained(folder):
            self._database = sqlite3.connect(Path(folder, DATABASE))
            self._database.executescript(SCHEMA)

    def take_over(self, owned: Collection[int], gained: Collection[int]) -> None:
        if self._options.output_topic or self._options.dead_letter_topic:
            self._sender = open_sender(self._connection)

    def read(self, shards: Collection[int]) -> dict[int, tuple[Records, int]]:
        return {0: (read_folder(self._folder), 0)}

    def commit(self, checkpoints: Sequence[Checkpoint], grant: Grant) -> None:
        """Outputs go first: a crash between the two steps repeats them, and loses none."""
        (checkpoint,) = checkpoints
        if self._sender is not None:
            send_outputs(self._sender, self._options, checkpoint)
            self._sender.flush()
        with _explained(self._folder), self._database as database:
            for name, value in checkpoint.changes.items():
                if value is None:
                    database.execute("DELETE FROM records WHERE name = ?", (name,))
                else:
                    database.execute("REPLACE INTO records VALUES (?, ?)", (name, value))

    def close(self) -> None:
        self._database.close()
        if self._sender is not None:
            self._sender.close()
