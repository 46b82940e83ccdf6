"""Options for reaching a schema registry. Import-light, for `--help`."""

from typing import Annotated

from msgspec import Meta, Struct

from ..broker.connection import SECRET


class RegistryOptions(Struct, frozen=True, kw_only=True):
    schema_registry: Annotated[
        str | None,
        Meta(description="URL of the registry of Avro, Protobuf or JSON schemas.", extra=SECRET),
    ] = None
    schema_registry_username: Annotated[
        str | None, Meta(description="User name or API key to log in with.")
    ] = None
    schema_registry_password: Annotated[
        str | None,
        Meta(
            description="Its password. Best given as STREAM_LMS_SCHEMA_REGISTRY_PASSWORD.",
            extra=SECRET,
        ),
    ] = None
    schema_registry_token: Annotated[
        str | None, Meta(description="Bearer token to log in with instead.", extra=SECRET)
    ] = None
    schema_registry_ca: Annotated[
        str | None, Meta(description="PEM file of authorities to trust. [default: the system's]")
    ] = None
    schema_registry_cert: Annotated[
        str | None, Meta(description="PEM file of the client certificate.")
    ] = None
    schema_registry_key: Annotated[
        str | None, Meta(description="PEM file of its key, unless the certificate's holds it.")
    ] = None

    def __repr__(self) -> str:
        return "RegistryOptions(...)"
