"""The `stream-lms` command. Each subcommand imports what it needs only when it runs."""

import atexit
import gc
import json
import logging
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import click
from msgspec import Meta, Struct

from stream_lms.engine.job import Job
from stream_lms.errors import UserError
from stream_lms.files.options import FileOptions, ReplayOptions
from stream_lms.files.settings import build

from ..broker.connection import Connection, ProduceOptions, RecordOptions
from ..monitoring import logs
from ..options import ConsumeOptions, RollbackOptions, ServeOptions, StateOptions
from ..registry.options import RegistryOptions
from .demo.run import DemoOptions
from .parsing import Command, Values, misspelt_variables
from .replay import ViewOptions
from .views import show_counts, show_model, show_snapshots, show_summary

log = logging.getLogger("stream_lms.cli")

USER_MISTAKE, INTERRUPTED = 2, 130
Result = dict[str, Any] | None


class GeneralOptions(Struct, frozen=True, kw_only=True):
    json: Annotated[bool, Meta(description="Print the result as one JSON object.")] = False
    log_format: Annotated[
        Literal["plain", "json"] | None,
        Meta(description="Form of the logs. [default: plain on a terminal, otherwise json]"),
    ] = None
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Meta(description="Least level to log.")
    ] = "info"


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="stream-lms")
def cli() -> None:
    """Streaming linear regression that says whether its step is right.

    Every option can also come from a TOML file (--config) or from a variable such as
    STREAM_LMS_TARGET.
    """


def command(
    argument: str | None, show: Callable[[Any], None], **sections: tuple[type[Struct], ...]
) -> Callable[[Callable[..., Result]], None]:
    """Add a subcommand. `show` prints its result for a person; `sections` are its options."""

    def add(work: Callable[..., Result]) -> None:
        def run(*arguments: Any) -> None:
            general = build(GeneralOptions, arguments[-1])
            with logs.logging_to_stderr(general.log_format, general.log_level):
                for given, meant in misspelt_variables(cli):
                    log.warning("%s is no option, and is ignored. Did you mean %s?", given, meant)
                result = work(*arguments)
            if result is not None and general.json:
                click.echo(json.dumps(result, default=str))
            elif result is not None:
                show(result)

        run.__doc__ = work.__doc__
        titled = {name.capitalize(): structs for name, structs in sections.items()}
        titled["General"] = (GeneralOptions,)
        cli.add_command(Command(work.__name__, run, argument, titled))

    return add


@command(None, show_summary, demo=(DemoOptions,))
def demo(values: Values) -> Result:
    """Watch a model learn a simulated sensor feed."""
    from .demo.run import demo

    return demo(build(DemoOptions, values))


@command(
    "file",
    show_summary,
    model=(Job,),
    file=(FileOptions,),
    replay=(ReplayOptions, ViewOptions),
    registry=(RegistryOptions,),
)
def replay(file: str, values: Values) -> Result:
    """Learn from a file or a recording.

    FILE is CSV, TSV, JSON Lines, Parquet or a recording, plain or gzipped; - is standard input.
    """
    from .replay import replay

    job, reading = build(Job, values), build(FileOptions, values)
    options, view = build(ReplayOptions, values), build(ViewOptions, values)
    return replay(file, job, reading, options, view, build(RegistryOptions, values))


@command(
    None,
    show_summary,
    model=(Job,),
    consumer=(ConsumeOptions,),
    kafka=(Connection,),
    registry=(RegistryOptions,),
)
def consume(values: Values) -> Result:
    """Learn from a Kafka topic, exactly once, until stopped."""
    job, connection = build(Job, values), build(Connection, values)
    options = build(ConsumeOptions, values)
    from ..runtime.consume import consume

    return consume(job, connection, options, registry=build(RegistryOptions, values))


@command("file", show_counts, producer=(ProduceOptions,), file=(FileOptions,), kafka=(Connection,))
def produce(file: str, values: Values) -> Result:
    """Send a file or a recording to a topic."""
    connection, options = build(Connection, values), build(ProduceOptions, values)
    from .produce import produce

    return produce(file, connection, options, build(FileOptions, values))


@command(
    "file", show_counts, recorder=(RecordOptions,), kafka=(Connection,), registry=(RegistryOptions,)
)
def record(file: str, values: Values) -> Result:
    """Save a topic to FILE, for replay."""
    connection, options = build(Connection, values), build(RecordOptions, values)
    from .record import record

    return record(file, connection, options, registry=build(RegistryOptions, values))


@command("model", show_model)
def inspect(model: str, values: Values) -> Result:
    """Describe a saved model."""
    from .inspection import describe

    return describe(model)


@command("model", show_counts, state=(StateOptions,), kafka=(Connection,))
def export(model: str, values: Values) -> Result:
    """Save a consumer's last checkpoint to the file MODEL. With --state-dir it needs no broker."""
    from stream_lms.files.playback.outputs import check_outputs

    from ..stores.export import export_model

    options = build(StateOptions, values)
    check_outputs({"MODEL": model}, {"--config": values.get("config")})
    export_model(model, _connection(values), options)
    return {"saved": model}


@command(None, show_snapshots, state=(StateOptions,), kafka=(Connection,))
def snapshots(values: Values) -> Result:
    """List the earlier models that a consumer has kept."""
    options = build(StateOptions, values)
    from ..runtime.rollback import list_snapshots

    return list_snapshots(_connection(values), options)


@command(
    None, show_snapshots, rollback=(RollbackOptions,), state=(StateOptions,), kafka=(Connection,)
)
def rollback(values: Values) -> Result:
    """Put an earlier model back, to go on from the current offsets. Stop the consumer first."""
    options, to = build(StateOptions, values), build(RollbackOptions, values).to
    from ..runtime.rollback import roll_back

    return roll_back(_connection(values), options, to)


@command("[model]", show_counts, server=(ServeOptions,), state=(StateOptions,), kafka=(Connection,))
def serve(model: str | None, values: Values) -> Result:
    """Answer POST /predict from a copy that follows a consumer, or from the file MODEL."""
    options = build(ServeOptions, values)
    from .serve import serve

    serve(model, options, values)
    return None


def _connection(values: Values) -> Connection | None:
    return build(Connection, values) if "bootstrap" in values else None


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    if arguments is None:  # the process is ours
        atexit.register(gc.freeze)  # collecting numba's objects is a fifth of a small replay
        # Having freed a block this large, glibc keeps a batch's memory for the next (mallopt(3)).
        bytes(30 << 20)
    try:
        return int(cli.main(arguments, "stream-lms", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return USER_MISTAKE
    except click.ClickException as error:
        message = error.format_message()
    except click.Abort:
        return INTERRUPTED
    except UserError as error:
        message = str(error)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or error}."
    click.echo(f"Error: {logs.plain(message)}", err=True)
    return USER_MISTAKE
