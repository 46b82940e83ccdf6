"""Command-line options generated from options structs, so that each is declared once."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from stream_lms.engine.job import flag
from stream_lms.errors import UserError
from stream_lms.files.settings import Setting, refuse_unknown, settings_of

Sections = Mapping[str, tuple[type[Struct], ...]]
Values = dict[str, Any]

PREFIX = "STREAM_LMS_"
# Kubernetes gives each pod such variables for every Service, as for one named stream-lms-metrics.
SERVICE_VARIABLE = re.compile(r".*_(SERVICE_(HOST|PORT)\w*|PORT_\d+_\w+)=.*|.*_PORT=\w+://.*")


def _environment() -> dict[str, str]:
    return {
        name: text
        for name, text in os.environ.items()
        if name.startswith(PREFIX) and not SERVICE_VARIABLE.fullmatch(f"{name}={text}")
    }


def variable(name: str) -> str:
    return PREFIX + name.upper()


def misspelt_variables(group: click.Group) -> Iterator[tuple[str, str]]:
    """Each variable that is nearly an option's, and the one meant."""
    known = {setting.name for struct in _structs(group) for setting in settings_of(struct)}
    for name in _environment().keys() - map(variable, known):
        option = name.removeprefix(PREFIX).lower()
        yield from ((name, variable(near)) for near in get_close_matches(option, known, 1, 0.8))


def _structs(group: click.Group) -> list[type[Struct]]:
    commands = (command for command in group.commands.values() if isinstance(command, Command))
    return [struct for command in commands for struct in command.structs]


class Command(click.Command):
    """Calls `run(*arguments, values)`. The command line beats variables, which beat the file."""

    allow_extra_args = True  # so that `invoke` can say what was probably meant

    def __init__(
        self, name: str, run: Callable[..., None], argument: str | None, sections: Sections
    ):
        self.run, self.structs = run, [struct for group in sections.values() for struct in group]
        self.settings: dict[str, Setting] = {}
        self.sections: dict[str, list[click.Option]] = {}
        for title, structs in sections.items():
            fields = {s.name: s for struct in structs for s in settings_of(struct)}
            new = {name: setting for name, setting in fields.items() if name not in self.settings}
            self.settings |= new
            self.sections[title] = list(map(_option, new.values()))
        parameters: list[click.Parameter] = []
        if argument:  # one in brackets may be left out
            parameters.append(click.Argument([argument.strip("[]")], required="[" not in argument))
        parameters += [option for options in self.sections.values() for option in options]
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
        typed = {
            name: _typed(setting, ctx.params[name])
            for name, setting in self.settings.items()
            if ctx.params[name] not in (None, ())
        }
        values = self._from_environment(skip=typed) | typed
        if path := values.get("config"):
            values = self._from_file(path, ctx, skip=values) | values
        self.run(*arguments, values)

    def _from_environment(self, skip: Values) -> Values:
        environment = _environment()
        return {
            name: _checked(setting, text, variable(name))
            for name, setting in self.settings.items()
            if name not in skip and (text := environment.get(variable(name)))
        }

    def _from_file(self, path: str, ctx: click.Context, skip: Values) -> Values:
        """One file may serve several commands: each takes the options that it has."""
        try:
            table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError as error:
            raise UserError(f"{path} is not valid TOML in UTF-8: {error}.") from None
        given = {name.replace("-", "_"): value for name, value in table.items()}
        group = ctx.find_root().command
        assert isinstance(group, click.Group)
        if sections := sorted(given.keys() & group.commands):
            raise UserError(f"In {path}: options go at the top, not under [{sections[0]}].")
        refuse_unknown(given, _structs(group), f"an option (in {path})")
        return {
            name: _checked(self.settings[name], value, path)
            for name, value in given.items()
            if name in self.settings and name not in skip
        }


def _checked(setting: Setting, given: Any, origin: str) -> Any:
    try:
        return setting.value(given)
    except UserError as error:
        raise UserError(f"In {origin}: {error}") from None


def _typed(setting: Setting, given: Any) -> Any:
    """A repeated list or table adds to the earlier ones. Any other option takes one value."""
    if setting.is_list:
        return [item for text in given for item in setting.value(text)]
    if setting.is_table:
        return {name: value for text in given for name, value in setting.value(text).items()}
    if setting.is_flag:
        return given
    if len(set(given)) > 1:
        raise UserError(f"{flag(setting.name)} is given more than once, and takes one value.")
    return setting.value(given[0])


def spelling(setting: Setting) -> str:
    """The option's name; for a flag that may be on by default, its opposite too."""
    name = flag(setting.name)
    return f"{name}/--no-{name[2:]}" if setting.is_flag and setting.default is not False else name


def explanation(setting: Setting) -> str:
    if setting.required:
        return f"{setting.description} [required]"
    if setting.default is None or setting.default is False or setting.is_list:
        return setting.description
    return f"{setting.description} [default: {setting.default}]"


def _option(setting: Setting) -> click.Option:
    names, text = [spelling(setting), setting.name], explanation(setting)
    if setting.is_flag:
        return click.Option(names, is_flag=True, default=None, help=text)
    return click.Option(names, metavar=setting.form, multiple=True, help=text)
