"""Talking to Kafka: clients, topics, the group, and reading in order."""
