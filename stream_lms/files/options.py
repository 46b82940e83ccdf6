"""How to read a file, where the file itself cannot say."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..errors import UserError

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]
Positive = Annotated[float, Meta(gt=0)]


class FileOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    columns: Annotated[
        tuple[str, ...], Meta(description="Column names for a file without a header.")
    ] = ()
    missing: Annotated[
        tuple[str, ...], Meta(description="Values that mean missing, such as -200.")
    ] = ()
    separator: Annotated[
        str | None, Meta(description="Field separator, or tab. [default: from the file]")
    ] = None
    decimal: Annotated[
        DecimalMark | None, Meta(description="Decimal mark. [default: from the file]")
    ] = None
    date_order: Annotated[
        DateOrder | None,
        Meta(description="How to read a date such as 01/02/2024. [default: from the file]"),
    ] = None
    encoding: Annotated[
        str, Meta(description="Encoding of a text file, such as cp1252 or utf-16.")
    ] = "utf-8"
    keep_order: Annotated[
        bool, Meta(description="Read a file from its first row even if that is its newest.")
    ] = False

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UserError(f"--encoding {self.encoding!r} is not a known encoding.") from None
        delimiter = self.delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise UserError(f"--separator must be one ASCII character or tab, not {delimiter!r}.")

    @property
    def delimiter(self) -> str | None:
        return "\t" if self.separator in ("tab", r"\t") else self.separator


class ReplayOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options of a replay that Python and the command line share."""

    predictions: Annotated[
        str | None, Meta(description="Write each row's prediction to this CSV file.")
    ] = None
    save: Annotated[str | None, Meta(description="Save the model to this file.")] = None
    start_from: Annotated[str | None, Meta(description="Saved model to go on from.")] = None
    rate: Annotated[
        Positive | None, Meta(description="Replay at most this many rows a second.")
    ] = None
    speed: Annotated[
        Positive | None,
        Meta(description="Follow a recording's timestamps, this many times as fast."),
    ] = None
