"""Read a topic back with kafka-python's stock consumer, which shares no code with ours."""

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
