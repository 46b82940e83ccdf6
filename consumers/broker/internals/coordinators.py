"""The admin client remembers a group's coordinator, and has no public way to forget it."""

from kafka import KafkaAdminClient


def forget_coordinators(admin: KafkaAdminClient) -> None:
    """Without this the client asks a coordinator that has moved for ever."""
    admin._manager.cluster._coordinators.clear()
