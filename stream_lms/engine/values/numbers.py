"""Numbers as people write them: 1234.5, 1,234.5, 1 234,5, (2.5), $5, 45%, 60.58K."""

import re
import unicodedata
from math import nan
from typing import Literal

DecimalMark = Literal["point", "comma"]

_BOOLEANS = {"true": 1.0, "false": 0.0}
_EXPONENTS = {"": "", "k": "e3", "K": "e3", "M": "e6", "B": "e9"}
_DECORATED = re.compile(
    r"(?P<open>\()?(?P<sign>[-+]?)(?:[$€£¥₹] ?)?(?P<digits>[-+]?[.,]?\d[\d.,'’ ]*?)"
    r"(?:(?P<exponent>[eE][-+]?\d+)|(?P<scale>[kKMB]))?(?: ?[%$€£¥₹])?(?(open)\)|(?P<minus>-)?)"
)
_DIGITS: dict[DecimalMark, re.Pattern[str]] = {
    "point": re.compile(r"([-+]?(?:\d*|[1-9]\d{0,2}(?:[, '’]\d{3})+))(?:\.(\d*))?"),
    "comma": re.compile(r"([-+]?(?:\d*|[1-9]\d{0,2}(?:[. '’]\d{3})+))(?:,(\d*))?"),
}
_NO_GROUPS = str.maketrans("", "", ".,'’ ")


def plain_number(text: str) -> float:
    """A number or a boolean as a program writes it; NaN for any other text."""
    try:
        return nan if "_" in text else float(text)
    except ValueError:
        return _BOOLEANS.get(text.lower(), nan)


def marked_number(text: str, mark: DecimalMark) -> float:
    """The correctly rounded number, given its decimal mark; NaN if the text spells none."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    parts = _DECORATED.fullmatch(text)
    digits = parts and _DIGITS[mark].fullmatch(parts["digits"])
    if not (parts and digits):
        return nan
    sign = parts["sign"] + "-" * bool(parts["open"] or parts["minus"])
    exponent = parts["exponent"] or _EXPONENTS[parts["scale"] or ""]
    return plain_number(f"{sign}{digits[1].translate(_NO_GROUPS)}.{digits[2] or ''}{exponent}")


def written_number(text: str) -> float:
    """The same with no mark given. It is NaN for 1,234, which each mark reads differently."""
    point = marked_number(text, "point")
    if "," not in text and (point == point or "." not in text):
        return point
    comma = marked_number(text, "comma")
    return comma if point != point else point if comma != comma else nan
