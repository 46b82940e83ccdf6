"""Messages that name a schema in a registry: Avro, Protobuf and JSON Schema.

The engine does no I/O, so the schemas arrive with the messages, in `Messages.schemas`.
"""
