"""Read the partitions a member owns, from given offsets, in timestamp order."""

import logging
from collections.abc import Collection, Mapping

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec

from stream_lms.engine.batches import EVENTS, LABELS, Messages
from stream_lms.errors import UserError

from ..options import ConsumeOptions
from . import clients
from .connection import Connection
from .internals.fetching import poll_messages
from .ordering import Lane, Merger
from .topics import offsets

log = logging.getLogger("stream_lms.consumer")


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

    def add(self, saved: Mapping[TopicPartition, int | None], recreated: Collection[str]) -> None:
        """Also read these partitions: from the saved offset, or without one from the start."""
        oldest = offsets(self._admin, saved, OffsetSpec.EARLIEST)
        ends = offsets(self._admin, saved, OffsetSpec.LATEST)
        starts = dict(oldest)
        for partition, offset in saved.items():
            if offset is None:
                continue
            topic, number = partition
            place = f"partition {number} of {topic!r}"
            if topic in recreated:
                loss = f"Topic {topic!r} was deleted and made again after the state was saved."
            elif offset > ends[partition]:
                loss = f"The saved offset {offset} is past the end of {place}: it was cut back."
            elif offset < oldest[partition]:
                loss = (
                    f"{oldest[partition] - offset:,} records were lost: offsets {offset} to "
                    f"{oldest[partition] - 1} aged out of {place} before they were learned."
                )
            else:
                starts[partition] = offset
                continue
            if not self._options.skip_lost:
                raise UserError(
                    f"{loss} To keep the model and go on from the oldest record there, run with "
                    f"--skip-lost. {self._options.afresh}"
                )
            log.warning("%s Going on from the oldest record.", loss)
        self._fetched |= starts
        self._ends |= ends
        self._consumer.assign(list(self._fetched))
        for partition, offset in starts.items():
            self._consumer.seek(partition, offset)

    def drop(self, partitions: Collection[TopicPartition]) -> None:
        for partition in partitions:
            del self._fetched[partition], self._ends[partition]
            self._merger.waiting.pop(self._lane(partition), None)
        self._consumer.assign(list(self._fetched))

    def read(self, timeout: float) -> Messages | None:
        """The next messages to learn, waiting at most `timeout` seconds for a fetch."""
        self._pause_those_ahead()
        polled = poll_messages(self._consumer, timeout, self._options.label_topic)
        for partition in {*polled, *self._behind()}:
            self._advance(partition, polled.get(partition))
        return self._merger.release([self._lane(partition) for partition in self._behind()])

    def _advance(self, partition: TopicPartition, messages: Messages | None) -> None:
        position = self._consumer.position(partition, timeout_ms=0)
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
        wanted = {p for p in unread if self._lane(p) not in self._merger.waiting}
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
