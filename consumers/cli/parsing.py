"""Commands whose options come from options structs, so that each is declared once."""

import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from stream_lms.errors import UserError
from stream_lms.files.settings import PREFIX, Setting, refuse_unknown, settings_of

Sections = Mapping[str, tuple[type[Struct], ...]]
Values = dict[str, Any]


def misspelt_variables(group: click.Group) -> Iterator[tuple[str, str]]:
    """Each variable that is nearly an option's, and the one meant."""
    known = {s.name.upper() for struct in _structs(group) for s in settings_of(struct)}
    for name in os.environ:
        option = name.removeprefix(PREFIX)
        # Kubernetes gives each pod variables such as X_SERVICE_PORT and X_PORT_9464_TCP.
        if (
            option != name
            and option not in known
            and "_SERVICE_" not in name
            and "_PORT_" not in name
        ):
            yield from ((name, PREFIX + near) for near in get_close_matches(option, known, 1, 0.8))


def _structs(group: Any) -> list[type[Struct]]:
    return [struct for command in group.commands.values() for struct in command.structs]


def _read_config(ctx: click.Context, _: click.Parameter, path: str | None) -> str | None:
    """One file may serve several commands: each takes the options that it has."""
    if path is None:
        return None
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    given = {name.replace("-", "_"): value for name, value in table.items()}
    group: Any = ctx.find_root().command
    if sections := sorted(given.keys() & group.commands):
        raise UserError(f"In {path}: options go at the top, not under [{sections[0]}].")
    refuse_unknown(given, _structs(group), f"an option (in {path})")
    ctx.default_map = {
        setting.name: [given[setting.name]] if setting.multiple else str(given[setting.name])
        for setting in ctx.command.params
        if isinstance(setting, Setting) and setting.name in given
    }
    return path


CONFIG = click.Option(
    ["--config"],
    envvar=PREFIX + "CONFIG",
    is_eager=True,
    callback=_read_config,
    metavar="TEXT",
    help="TOML file of options.",
)


class Command(click.Command):
    """Calls `run(*arguments, values)`, with the values that were given in any way."""

    allow_extra_args = True  # so that `invoke` can say what was probably meant

    def __init__(
        self, name: str, run: Callable[..., None], argument: str | None, sections: Sections
    ):
        self.run, self.structs = run, [struct for group in sections.values() for struct in group]
        self.settings: dict[str | None, click.Option] = {CONFIG.name: CONFIG}
        self.sections: dict[str, list[click.Option]] = {}
        for title, structs in sections.items():
            fields = {s.name: s for struct in structs for s in settings_of(struct)}
            new = [setting for name, setting in fields.items() if name not in self.settings]
            self.settings |= {setting.name: setting for setting in new}
            self.sections[title] = [CONFIG] * (title == "General") + [*new]
        parameters: list[click.Parameter] = [*self.settings.values()]
        if argument:  # one in brackets may be left out
            parameters.append(click.Argument([argument.strip("[]")], required="[" not in argument))
        super().__init__(name, params=parameters, help=run.__doc__)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.sections.items():
            with formatter.section(title):
                formatter.write_dl([r for option in options if (r := option.get_help_record(ctx))])

    def invoke(self, ctx: click.Context) -> None:
        if ctx.args:
            raise UserError(
                f"{ctx.args[0]!r} is one argument too many. "
                "Write a list with commas and no spaces, and quote a name that has spaces."
            )
        arguments = [value for name, value in ctx.params.items() if name not in self.settings]
        given = {name: ctx.params[name] for name in ctx.params if name in self.settings}
        self.run(*arguments, {name: value for name, value in given.items() if value is not None})
