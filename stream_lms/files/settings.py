"""The fields of an options struct as Click options, which also check Python's keywords."""

import csv
import difflib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import click
import msgspec
from click.core import ParameterSource
from msgspec import inspect

from ..engine.job import flag
from ..errors import UserError

Options = TypeVar("Options", bound=msgspec.Struct)
PREFIX = "STREAM_LMS_"


class Value(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """Reads text as the command line spells it, and leaves the checking to msgspec."""

    envvar_list_splitter = "\0"  # a variable is one value, spaces and all

    def __init__(self, hint: Any, kinds: list[inspect.Type], secret: bool) -> None:
        self.hint, self.kind, self.secret = hint, kinds[0], secret
        self.name = "|".join(map(_form, kinds))

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if param.name == "missing" and re.fullmatch(r"-?\d+,\d+", str(value)):
            self.fail(
                f"{value} could be one number or two. Write a decimal point, or give it twice."
            )
        try:
            return msgspec.convert(self._read(value), self.hint, strict=False)
        except (ValueError, TypeError, csv.Error) as error:
            bound, need = re.search(r"[<>]=? \S+", str(error)), self.name
            if bound:
                need = "text that is not empty" if "length" in str(error) else f"{need} {bound[0]}"
            self.fail(f"it takes {need}{'' if self.secret else f', not {value!r}'}.")

    def _read(self, value: Any) -> Any:
        match self.kind:
            case inspect.VarTupleType():
                listed = isinstance(value, Iterable) and not isinstance(value, str)
                return list(map(_text, value)) if listed else _items(_text(value))
            case inspect.DictType():
                table = _pairs(value) if isinstance(value, str) else dict(value)
                return {str(name): _text(entry) for name, entry in table.items()}
            case inspect.TupleType():
                return list(map(float, _items(value) if isinstance(value, str) else value))
            case inspect.StrType() if not isinstance(value, Mapping | list):
                return _text(value)
            case inspect.FloatType():
                with suppress(ValueError):
                    return float(_text(value))
        return value.casefold() if isinstance(value, str) else value


class Setting(click.Option):
    """One field. Click takes it from the command line, else a variable, else the default map."""

    name: str

    def __init__(self, field: msgspec.structs.FieldInfo) -> None:
        described = inspect.type_info(field.type)
        assert isinstance(described, inspect.Metadata), f"{field.name} needs a description"
        kinds = getattr(described.type, "types", [described.type])
        kinds = [kind for kind in kinds if not isinstance(kind, inspect.NoneType)]
        self.description = (described.extra_json_schema or {})["description"]
        self.secret = bool((described.extra or {}).get("secret"))
        self.is_needed = field.required  # but not by every use of its command
        self.preset = None if field.default is msgspec.NODEFAULT else field.default
        spelling, text, more = flag(field.name), self.description, dict[str, Any]()
        if field.required:
            text += " [required]"
        elif self.preset not in (None, ()) and self.preset is not False:
            text += f" [default: {self.preset}]"
        if isinstance(kinds[0], inspect.BoolType):
            spelling += f"/--no-{spelling[2:]}" * (self.preset is not False)
            more = {"is_flag": True, "default": None}
        else:
            kind = Value(field.type, kinds, self.secret)
            if isinstance(kinds[0], inspect.LiteralType) and len(kinds) == 1:
                more["type"] = click.Choice(kinds[0].values, case_sensitive=False)
            more = {"type": kind, "multiple": True, "metavar": kind.name, "callback": _one} | more
        envvar = PREFIX + field.name.upper()
        super().__init__([spelling, field.name], envvar=envvar, help=text, **more)

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """Kubernetes sets such a variable for a Service that is named stream-lms-metrics."""
        text = super().resolve_envvar_value(ctx)
        return None if re.fullmatch(r"(.*_)?port=\w+://.*", f"{self.name}={text}") else text

    def get_error_hint(self, ctx: click.Context | None) -> str:
        source = ctx and ctx.get_parameter_source(self.name)
        if ctx and source is ParameterSource.DEFAULT_MAP:
            return f"{flag(self.name)} in {ctx.params['config']}"
        return str(self.envvar) if source is ParameterSource.ENVIRONMENT else flag(self.name)

    def checked(self, given: Any) -> Any:
        try:
            return self.type.convert(_text(given) if self.is_flag else given, self, None)
        except click.BadParameter as error:
            raise UserError(f"Invalid value for {flag(self.name)}: {error.message}") from None


def _one(ctx: click.Context, setting: Any, given: tuple[Any, ...]) -> Any:
    """A repeated list or table adds to the earlier ones. Any other option takes one value."""
    match getattr(setting.type, "kind", None):
        case inspect.VarTupleType() if given:
            return sum(given, ())
        case inspect.DictType() if given:
            return {name: value for table in given for name, value in table.items()}
    if len(set(given)) > 1:
        raise UserError(f"{flag(setting.name)} is given more than once, and takes one value.")
    return given[0] if given else None


@cache
def settings_of(struct: type[msgspec.Struct]) -> tuple[Setting, ...]:
    return tuple(map(Setting, msgspec.structs.fields(struct)))


def build(struct: type[Options], values: Mapping[str, Any]) -> Options:
    """The struct, from those of `values` that are its fields. None takes the default."""
    fields = {}
    for setting in settings_of(struct):
        if values.get(setting.name) is not None:
            fields[setting.name] = setting.checked(values[setting.name])
        elif setting.is_needed:
            raise UserError(f"{flag(setting.name)} is needed. {setting.description}")
    return struct(**fields)


def refuse_unknown(
    names: Iterable[str], structs: Sequence[type[msgspec.Struct]], what: str
) -> None:
    known = [setting.name for struct in structs for setting in settings_of(struct)]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise UserError(f"{name!r} is not {what}.{hint}")


def _items(text: str) -> list[str]:
    """The items of `a,b,"c, d"`."""
    return [item.strip() for row in csv.reader([text], skipinitialspace=True) for item in row]


def _pairs(text: str) -> dict[str, str]:
    """The pairs of `a=1,b=2`. A comma that no pair follows belongs to the value."""
    table = {}
    for pair in re.split(r",(?=[^,=]+=)", text):
        sign = pair.index("=", 1)
        table[pair[:sign].strip()] = pair[sign + 1 :].strip()
    return table


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _form(kind: inspect.Type) -> str:
    match kind:
        case inspect.LiteralType(values=values):
            return "|".join(map(str, values))
        case inspect.FloatType():
            return "NUMBER"
        case inspect.IntType():
            return "INTEGER"
        case inspect.TupleType():
            return "LOW,HIGH"
        case inspect.VarTupleType():
            return "A,B"
        case inspect.DictType(value_type=inspect.LiteralType() as choices):
            return f"NAME={_form(choices)}"
        case inspect.DictType():
            return "NAME=VALUE"
    return "TEXT"
