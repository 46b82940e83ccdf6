"""A read-only copy that follows a consumer's committed state."""

import logging
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any, Self

from kafka.errors import KafkaError

from stream_lms.engine.loaded.replica import Replica
from stream_lms.errors import UserError
from stream_lms.files.settings import build, refuse_unknown

from ..backoff import backoffs
from ..broker import clients, topics
from ..broker.connection import Connection
from ..options import StateOptions
from ..stores.reading import Copy, TopicReader, describe_state, explaining_damage
from ..stores.state_dir import copy_folder, read_manifest
from .model import NotReady, Part, ServedModel

log = logging.getLogger("stream_lms.serve")

FOLLOW_SECONDS = 0.25
PASSING = (KafkaError, clients.Unreachable, topics.MissingTopic)  # waiting may mend these


class _Closed(Exception):
    """Ends a wait for Kafka."""


class LiveModel(ServedModel):
    """Follows a consumer group's model from a background thread, until closed.

    It takes the options of `stream-lms export` as keywords: `bootstrap`, `topic`, `group`, the
    logins, or `state_dir`. It joins no group and writes nothing. While Kafka is away it goes on
    answering from the last checkpoint that it read, and `staleness` grows.
    """

    def __init__(self, **options: Any) -> None:
        refuse_unknown(options, (StateOptions, Connection), "an option of LiveModel")
        self._options = build(StateOptions, options)
        self._connection = None if self._options.state_dir else build(Connection, options)
        super().__init__(self._options.group_id)
        self.failure: Exception | None = None  # what kept it from ever getting a model
        self._confirmed = time.monotonic()
        self._closed, self._settled = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._persist, name="live model", daemon=True)
        self._thread.start()

    @property
    def staleness(self) -> float:
        return time.monotonic() - self._confirmed

    def wait(self, timeout: float | None = 60) -> None:
        """Return once there is a model. Raise why there is none, or `NotReady` at the timeout."""
        self._settled.wait(timeout)
        if not self.ready:
            raise self.failure or NotReady(f"There is no checkpoint of {self.name!r} yet.")

    def close(self) -> None:
        self._closed.set()
        self._thread.join(timeout=5)

    def __enter__(self) -> Self:
        """Waits for the model."""
        try:
            self.wait()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pulse(self) -> None:
        if self._closed.is_set():
            raise _Closed

    def _persist(self) -> None:
        """After any failure, read the state again from its start."""
        waits = backoffs()
        while not self._closed.is_set():
            try:
                with explaining_damage(self._options), closing(self._states()) as states:
                    for count, (began, copies) in enumerate(states):
                        self._take_up(copies, afresh=not count)
                        self._confirmed, waits = began, backoffs()
                        if self._closed.wait(FOLLOW_SECONDS):
                            return
            except _Closed:
                return
            except Exception as error:
                if not self._settled.is_set() and not isinstance(error, PASSING):
                    self.failure = error
                    self._settled.set()
                    return
                outlook = "Answering from the last checkpoint" if self.ready else "Waiting"
                log.warning("%s, as the state cannot be read: %s", outlook, error)
            self._closed.wait(next(waits))

    def _states(self) -> Generator[tuple[float, Mapping[int, Copy]], None, None]:
        """Each shard's state, again and again, with a time at which it was the newest."""
        options = self._options
        if self._connection is None:
            yield from _folder_states(str(options.state_dir))
            return
        with closing(clients.admin(self._connection)) as admin:
            topic = describe_state(admin, options)
            self._shards, copies = topic.partitions, {n: Copy() for n in range(topic.partitions)}
            reader = TopicReader(self._connection, admin, topic.members(), self._pulse)
            with closing(reader):
                while describe_state(admin, options) == topic:  # or it was made again
                    began = time.monotonic()
                    reader.catch_up(copies)
                    yield began, copies

    def _take_up(self, copies: Mapping[int, Copy], afresh: bool) -> None:
        stored = {shard: copy for shard, copy in copies.items() if copy.ledger.manifest}
        if self.ready and not stored:
            raise UserError(f"{self._options.state_place} is empty now.")
        # A whole model is built aside, so that answers do not wait for it.
        replicas = {}
        for shard, copy in stored.items():
            part = None if afresh else self._parts.get(shard)
            if part is None or part.revision != copy.ledger.revision:
                replicas[shard], copy.changed = Replica.from_pages(copy.pages), set()
            else:
                replicas[shard] = part.replica
        with self._lock:
            self._parts, parts = {}, {}  # after a failure here, no model is better than half of one
            for shard, copy in sorted(stored.items()):
                if copy.changed:
                    replicas[shard].update(copy.pages, copy.changed)
                    copy.changed = set()
                parts[shard] = Part(replicas[shard], copy.ledger.sequence, copy.ledger.revision)
            self._parts = parts
        if parts:
            self._settled.set()


def _folder_states(folder: str) -> Iterator[tuple[float, Mapping[int, Copy]]]:
    copy, seen = Copy(), None
    while True:
        began = time.monotonic()
        if (manifest := read_manifest(folder)) != seen:
            before, copy, seen = copy.pages, copy_folder(folder), manifest
            copy.changed = {name for name, _ in before.items() ^ copy.pages.items()}
        yield began, {0: copy}
