"""Read the partitions a member owns, from given offsets, in timestamp order."""

import logging
from collections.abc import Collection
from typing import NamedTuple

from kafka import IsolationLevel, KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import LogTruncationError

from stream_lms.engine.batches import EVENTS, LABELS, Messages
from stream_lms.errors import UserError

from ..options import ConsumeOptions
from . import clients
from .connection import Connection
from .internals.fetching import poll_messages, position_of, seek
from .ordering import Lane, Merger
from .topics import ANSWER_SECONDS, offsets

log = logging.getLogger("stream_lms.consumer")


class Place(NamedTuple):
    offset: int
    epoch: int = -1  # of the leader that wrote the record before, which shows a log that was cut


Starts = dict[TopicPartition, Place | None]  # None is the oldest record


class Source:
    """A reader outside the group. Its offsets come from the stored state, never from Kafka's."""

    def __init__(
        self, connection: Connection, options: ConsumeOptions, admin: KafkaAdminClient
    ) -> None:
        self._options = options
        self._admin = admin  # a question on the consumer's connection would queue behind a fetch
        self._consumer = clients.consumer(connection)
        self._merger = Merger()
        self._fetched: dict[TopicPartition, int] = {}
        self._ends: dict[TopicPartition, int] = {}
        self.epochs: dict[TopicPartition, int] = {}

    def add(self, saved: Starts, recreated: Collection[str]) -> None:
        """Also read these partitions: from the saved place, or without one from the start."""
        oldest = offsets(self._admin, saved, OffsetSpec.EARLIEST)
        self._ends |= offsets(self._admin, saved, OffsetSpec.LATEST)
        self._consumer.assign(list(self._ends))
        for partition in saved:
            self._move(partition, Place(oldest[partition]))
        for partition, place in saved.items():
            if place is None:
                continue
            topic, first, where = partition.topic, oldest[partition], _named(partition)
            if topic in recreated:
                loss = f"Topic {topic!r} was deleted and made again after the state was saved."
            elif place.offset < first:
                loss = (
                    f"{first - place.offset:,} records were lost: offsets {place.offset} to "
                    f"{first - 1} aged out of {where} before they were learned."
                )
            elif (offset := self._resume(partition, place)) > self._end_of(partition, offset):
                loss = f"The saved offset {offset} is past the end of {where}: it was cut back."
            else:
                continue
            self._accept(loss, "the oldest record there")
            self._move(partition, Place(oldest[partition]))

    def _resume(self, partition: TopicPartition, place: Place) -> int:
        """Go to a place, and ask the partition's leader whether its log still leads there."""
        self._move(partition, place)
        try:
            self._consumer.position(partition, timeout_ms=1000 * ANSWER_SECONDS)
        except LogTruncationError as error:
            self._follow_cuts(error)
        return self._fetched[partition]

    def _end_of(self, partition: TopicPartition, offset: int) -> int:
        """A new leader's count of committed records can lag, so a low one is asked for again."""
        if offset <= self._ends[partition]:
            return self._ends[partition]
        whole = IsolationLevel.READ_UNCOMMITTED
        return offsets(self._admin, [partition], OffsetSpec.LATEST, whole)[partition]

    def _move(self, partition: TopicPartition, place: Place) -> None:
        self._merger.waiting.pop(self._lane(partition), None)
        self._fetched[partition], self.epochs[partition] = place
        seek(self._consumer, partition, *place)

    def _follow_cuts(self, error: LogTruncationError) -> None:
        """An unclean election cut a log, and other records may have taken the same offsets."""
        for partition, cut in error.divergent_offsets.items():
            at, next_unread = 0 if cut is None else cut.offset, self.offset(partition)
            at = max(at, offsets(self._admin, [partition], OffsetSpec.EARLIEST)[partition])
            if at < next_unread:
                self._accept(
                    f"The log of {_named(partition)} was cut back to offset {at}, as by an unclean "
                    f"leader election, after the model had learned up to {next_unread}.",
                    "the cut",
                )
            self._move(partition, Place(min(at, next_unread)))

    def _accept(self, loss: str, where: str) -> None:
        if not self._options.skip_lost:
            raise UserError(
                f"{loss} To keep the model and go on from {where}, run with --skip-lost. "
                f"{self._options.afresh}"
            )
        log.warning("%s Going on from %s.", loss, where)

    def drop(self, partitions: Collection[TopicPartition]) -> None:
        for partition in partitions:
            del self._fetched[partition], self._ends[partition], self.epochs[partition]
            self._merger.waiting.pop(self._lane(partition), None)
        self._consumer.assign(list(self._fetched))

    def read(self, timeout: float, most: int | None = None) -> Messages | None:
        """The next messages to learn, waiting at most `timeout` seconds for a fetch."""
        if (ready := self._release(most)) is not None:
            return ready
        self._pause_those_ahead()
        try:
            polled = poll_messages(self._consumer, timeout, self._options.label_topic)
        except LogTruncationError as error:
            self._follow_cuts(error)
            return None
        for partition in {*polled, *self._behind()}:
            self._advance(partition, polled.get(partition))
        return self._release(most)

    def _release(self, most: int | None) -> Messages | None:
        return self._merger.release([self._lane(partition) for partition in self._behind()], most)

    def _advance(self, partition: TopicPartition, messages: Messages | None) -> None:
        position, epoch = position_of(self._consumer, partition)
        self.epochs[partition] = max(epoch, self.epochs[partition])
        if self._options.until_end and position > (end := self._ends[partition]):
            position = end
            if messages is not None:
                messages = messages.take(slice(int(messages.offset.searchsorted(end))))
        self._fetched[partition] = position
        if messages is not None:
            self._merger.add(self._lane(partition), messages)

    def _pause_those_ahead(self) -> None:
        """Bound what waits in the merger to about one fetch a partition."""
        unread = self._behind() if self._options.until_end else self._fetched
        wanted = {p for p in unread if self._merger.needs_more(self._lane(p))}
        self._consumer.resume(*wanted)
        self._consumer.pause(*(self._fetched.keys() - wanted))

    def _behind(self) -> list[TopicPartition]:
        return [p for p, fetched in self._fetched.items() if fetched < self._ends[p]]

    def _lane(self, partition: TopicPartition) -> Lane:
        return EVENTS if partition.topic == self._options.topic else LABELS, partition.partition

    def look_for_ends(self) -> None:
        """Ask how far the committed records go. With --until-end the first answer stands."""
        if self._fetched and not self._options.until_end:
            self._ends = offsets(self._admin, self._fetched, OffsetSpec.LATEST)

    def offset(self, partition: TopicPartition) -> int:
        """The first that `read` has not handed out."""
        waiting = self._merger.waiting.get(self._lane(partition))
        return self._fetched[partition] if waiting is None else int(waiting.offset[0])

    @property
    def caught_up(self) -> bool:
        return not self._merger.waiting and not self._behind()

    def lag(self) -> dict[tuple[str, int], int]:
        return {p: max(end - self.offset(p), 0) for p, end in self._ends.items()}

    def close(self) -> None:
        self._consumer.close()


def _named(partition: TopicPartition) -> str:
    return f"partition {partition.partition} of {partition.topic!r}"
