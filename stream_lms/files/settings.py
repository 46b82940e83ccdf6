"""Filling an options struct from loose values: typed text, TOML, or Python keywords."""

import csv
import difflib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from ..engine.job import flag
from ..errors import UserError

Options = TypeVar("Options", bound=msgspec.Struct)


@dataclass(frozen=True, slots=True)
class Setting:
    """One field of an options struct."""

    name: str
    hint: Any
    kinds: tuple[inspect.Type, ...]  # what it may be, None aside
    description: str
    default: Any
    required: bool
    secret: bool

    @property
    def is_flag(self) -> bool:
        return isinstance(self.kinds[0], inspect.BoolType)

    @property
    def is_list(self) -> bool:
        return isinstance(self.kinds[0], inspect.VarTupleType)

    @property
    def is_table(self) -> bool:
        return isinstance(self.kinds[0], inspect.DictType)

    @property
    def form(self) -> str:
        """How a value is written, for help and for errors."""
        return "|".join(map(_form, self.kinds))

    def value(self, given: Any) -> Any:
        """The checked value. Text is read as on the command line."""
        if self.name == "missing" and re.fullmatch(r"-?\d+,\d+", str(given)):
            raise UserError(
                f"--missing {given} could be one number or two. "
                "Write a decimal point, or give --missing twice."
            )
        try:
            return msgspec.convert(self._loosened(given), self.hint, strict=False)
        except (ValueError, TypeError, csv.Error) as error:
            bound = re.search(r"[<>]=? \S+", str(error))
            need = "true or false" if self.is_flag else self.form
            if bound and "length" in str(error):
                need = "text that is not empty"
            elif bound:
                need = f"{need} {bound[0]}"
            got = "" if self.secret else f", not {given!r}"
            raise UserError(f"{flag(self.name)} takes {need}{got}.") from None

    def _loosened(self, given: Any) -> Any:
        if self.is_list:
            listed = isinstance(given, Iterable) and not isinstance(given, str)
            return list(map(_text, given)) if listed else items(_text(given))
        if self.is_table:
            table = pairs(given) if isinstance(given, str) else dict(given)
            return {str(name): _text(value) for name, value in table.items()}
        if isinstance(self.kinds[0], inspect.TupleType) and given is not None:
            return list(map(float, items(given) if isinstance(given, str) else given))
        if given is None or isinstance(given, Mapping | list):
            return given
        if isinstance(self.kinds[0], inspect.StrType):
            return _text(given)
        for kind in self.kinds:
            if isinstance(kind, inspect.LiteralType):
                choices = {str(choice).casefold(): choice for choice in kind.values}
                given = choices.get(str(given).casefold(), given)
            elif isinstance(kind, inspect.FloatType) and not isinstance(given, bool):
                with suppress(ValueError):
                    return float(given)
        if self.is_flag and isinstance(given, str):
            return {"yes": True, "on": True, "no": False, "off": False}.get(given.lower(), given)
        return given


@cache
def settings_of(struct: type[msgspec.Struct]) -> tuple[Setting, ...]:
    settings = []
    for field in msgspec.structs.fields(struct):
        described = inspect.type_info(field.type)
        assert isinstance(described, inspect.Metadata), f"{field.name} needs a description"
        kind = described.type
        kinds = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
        settings.append(
            Setting(
                name=field.name,
                hint=field.type,
                kinds=tuple(k for k in kinds if not isinstance(k, inspect.NoneType)),
                description=(described.extra_json_schema or {})["description"],
                default=None if field.default is msgspec.NODEFAULT else field.default,
                required=field.required,
                secret=bool((described.extra or {}).get("secret")),
            )
        )
    return tuple(settings)


def build(struct: type[Options], values: Mapping[str, Any]) -> Options:
    """The struct, from those of `values` that are its fields. None takes the default."""
    fields = {}
    for setting in settings_of(struct):
        if values.get(setting.name) is not None:
            fields[setting.name] = setting.value(values[setting.name])
        elif setting.required:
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


def items(text: str) -> list[str]:
    """The items of `a,b,"c, d"`."""
    return [item.strip() for row in csv.reader([text], skipinitialspace=True) for item in row]


def pairs(text: str) -> dict[str, str]:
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
