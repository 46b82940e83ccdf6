"""Read a topic back with stock consumers, which share no code with ours."""

from contextlib import closing

import confluent_kafka
from kafka import KafkaConsumer, TopicPartition


def read_topic(broker, topic):
    """Every committed record, by partition and then offset."""
    with KafkaConsumer(
        bootstrap_servers=broker.bootstrap,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        fetch_max_wait_ms=50,
    ) as consumer:
        partitions = [TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)]
        consumer.assign(partitions)
        ends, records = consumer.end_offsets(partitions), []
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            for polled in consumer.poll(50, max_records=100_000).values():
                records += polled
    return sorted(records, key=lambda record: (record.partition, record.offset))


def compacted_keys(broker, topic):
    """Each committed record's offset and key. The stock consumer fails on an emptied marker."""
    settings = {"group.id": "unused", "enable.partition.eof": True, "enable.auto.commit": False}
    with closing(
        confluent_kafka.Consumer({"bootstrap.servers": broker.bootstrap, **settings})
    ) as c:
        unread = set(c.list_topics(topic, timeout=60).topics[topic].partitions)
        start = confluent_kafka.OFFSET_BEGINNING
        c.assign([confluent_kafka.TopicPartition(topic, number, start) for number in unread])
        found = []
        while unread:
            message = c.poll(60)
            if message.error():
                assert message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF
                unread.discard(message.partition())
            else:
                found.append((message.offset(), message.key()))
    return found
