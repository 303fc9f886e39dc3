"""A hint's filter, and whether a row group or a partition may hold a row that passes it. No I/O.

Negation is pushed down to the comparisons, so "may match" only ever combines by `all` and `any`, and
whatever is unknown can safely say yes.
"""

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from outrider.formats.layout import Span
from outrider.formats.tables import NULL_PARTITION

Value = bool | Decimal | str | datetime

NUMBER = r"[-+]?(?:[0-9]{1,80}(?:\.[0-9]{0,80})?|\.[0-9]{1,80})(?:[eE][-+]?[0-9]{1,3})?"
# An engine reads a time with no zone in its session's zone, which may be this far from UTC.
_ANY_ZONE = timedelta(hours=14)


@dataclass(frozen=True, slots=True)
class Comparison:
    """`operator` is one of = < <= > >= null like; `like` holds the text before the first wildcard."""

    column: str
    operator: str
    value: Value | None = None
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Junction:
    every: bool  # AND, or else OR
    parts: tuple["Filter", ...]


Filter = Comparison | Junction


def comparisons(filter: Filter) -> Iterator[Comparison]:
    if isinstance(filter, Comparison):
        yield filter
    else:
        for part in filter.parts:
            yield from comparisons(part)


def may_match(
    filter: Filter, partition: Mapping[str, str], bounds: Callable[[str], Span | None] = lambda _: None
) -> bool:
    """False only if no row can pass, given the partition's values and each other column's bounds."""
    if isinstance(filter, Junction):
        return (all if filter.every else any)(may_match(part, partition, bounds) for part in filter.parts)
    text = partition_value(partition, filter.column)
    if text is None:
        span = bounds(filter.column)
        return span is None or _within(filter, *span) is not False
    if filter.operator == "null":
        return (text == NULL_PARTITION) != filter.negated or text.lower() in ("", "null")
    if text == NULL_PARTITION:
        return False
    # A partition value has no type, so every type that an engine might give it has to agree.
    verdicts = {_within(filter, value, value) for value in _readings(text)}
    return True in verdicts or False not in verdicts


def partition_value(partition: Mapping[str, str], column: str) -> str | None:
    if not partition or column in partition:
        return partition.get(column)
    alike = [value for name, value in partition.items() if name.casefold() == column.casefold()]
    return alike[0] if len(alike) == 1 else None


def _readings(text: str) -> Iterator[object]:
    for spelling in {text, unquote(text)}:
        yield spelling
        if spelling.lower() in ("true", "false"):
            yield spelling.lower() == "true"
        elif re.fullmatch(NUMBER, spelling):
            yield Decimal(spelling)
        elif moment := _moment(spelling):
            yield moment.date() if len(spelling) == len("2000-01-01") else moment


def _within(comparison: Comparison, low: Any, high: Any) -> bool | None:
    """Whether a value between these bounds may pass; None if the two types cannot be compared."""
    operator, value, negated = comparison.operator, comparison.value, comparison.negated
    if operator == "like":
        if negated or not (isinstance(low, str) and isinstance(value, str)):
            return None
        return bool(low[: len(value)] <= value <= high[: len(value)])
    # Bounds leave out NaN, which passes every negated comparison.
    if value is None or (negated and isinstance(low, float)):
        return None
    try:
        meant = _meanings(value, low)
        if meant is None:
            return None
        least, most = min(meant), max(meant)
        match operator, negated:
            case "=", False:
                return bool(low <= most and high >= least)
            case "=", True:
                return not low == high == least == most
            case ("<", False) | (">=", True):
                return bool(low < most)
            case ("<=", False) | (">", True):
                return bool(low <= most)
            case (">", False) | ("<=", True):
                return bool(high > least)
        return bool(high >= least)
    except (ArithmeticError, TypeError, ValueError):
        return None


def _meanings(value: Value, sample: object) -> list[Any] | None:
    """What an engine might cast a literal to, for a column that holds values like `sample`."""
    if isinstance(sample, bool | str) or isinstance(value, bool):
        return [value] if type(value) is type(sample) else None
    if isinstance(sample, int | float | Decimal):
        if isinstance(value, str) and re.fullmatch(NUMBER, value):
            value = Decimal(value)
        if not isinstance(value, Decimal):
            return None
        if isinstance(sample, float):  # the column may be of either width
            return [float(value), *struct.unpack("f", struct.pack("f", float(value)))]
        return [value]
    if isinstance(sample, time) and isinstance(value, str):
        return [time.fromisoformat(value)]
    moment = _moment(value) if isinstance(value, str) else value
    if not isinstance(sample, date) or not isinstance(moment, datetime):
        return None
    zone = sample.tzinfo if isinstance(sample, datetime) else None
    moments = [moment]
    if (moment.tzinfo is None) != (zone is None):
        moment = (moment.astimezone(UTC) if moment.tzinfo else moment).replace(tzinfo=zone)
        moments = [moment - _ANY_ZONE, moment + _ANY_ZONE]
    if isinstance(sample, datetime):
        return moments
    return [day for each in moments for day in (each.date(), (each + timedelta(1, 0, -1)).date())]


def _moment(text: str) -> datetime | None:
    if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return None
