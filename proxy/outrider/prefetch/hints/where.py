"""Reads a filter, written as the part of SQL's WHERE that statistics can answer."""

import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple, NoReturn

from outrider.prefetch.hints.filters import NUMBER, Comparison, Filter, Junction, Value

# A filter is tested against every row group on the event loop. An IN list counts each of its values.
MAX_COMPARISONS = 1000
# Room for that many comparisons of UUIDs.
MAX_LENGTH = 64 << 10
# Parsing and testing recurse.
MAX_DEPTH = 32

_PART = r"""(?:[^\W\d]\w*|"(?:[^"]|"")+"|`[^`]+`)"""
_TOKEN = re.compile(
    rf"(?P<text>'(?:[^']|'')*')|(?P<number>{NUMBER})(?![\w.])|(?P<name>{_PART}(?:\.{_PART})*)"
    r"|(?P<sign><=|>=|<>|!=|==|[=<>(),])|(?P<other>\S+)"
)
_MIRRORED = {"=": "=", "==": "=", "!=": "=", "<>": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_RESERVED = frozenset({"AND", "OR", "NOT", "IN", "IS", "NULL", "LIKE", "BETWEEN", "TRUE", "FALSE"})


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


def parse_filter(text: str) -> Filter:
    """Raises ValueError, saying what was expected and where."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is {len(text):,} characters long; the limit is {MAX_LENGTH:,}")
    return _Reader(text).whole()


class _Reader:
    def __init__(self, text: str) -> None:
        found = [_Token(each.lastgroup or "", each[0], each.start()) for each in _TOKEN.finditer(text)]
        self._tokens = [_Token("end", "", len(text)), *reversed(found)]  # the next one is last
        self._count = 0

    def whole(self) -> Filter:
        self._take("WHERE")
        filter = self._either(False, 0)
        if self._tokens[-1].kind != "end":
            self._expected("AND, OR or the end")
        return filter

    def _either(self, negated: bool, depth: int) -> Filter:
        return self._joined("OR", negated, lambda: self._both(negated, depth))

    def _both(self, negated: bool, depth: int) -> Filter:
        return self._joined("AND", not negated, lambda: self._term(negated, depth))

    def _joined(self, separator: str, every: bool, read: Callable[[], Filter]) -> Filter:
        parts = [read()]
        while self._take(separator):
            parts.append(read())
        return parts[0] if len(parts) == 1 else Junction(every, tuple(parts))

    def _term(self, negated: bool, depth: int) -> Filter:
        if depth > MAX_DEPTH:
            raise ValueError(f"nests more than {MAX_DEPTH} deep")
        if self._take("NOT"):
            return self._term(not negated, depth + 1)
        if self._take("("):
            inner = self._either(negated, depth + 1)
            self._need(")")
            return inner
        if (value := self._literal()) is not None:
            sign = self._take(*_MIRRORED) or self._expected("a comparison such as = or <")
            return self._compare(self._column(), _MIRRORED[sign], value, negated != (sign in ("!=", "<>")))
        return self._test(self._column(), negated)

    def _test(self, column: str, negated: bool) -> Filter:
        if sign := self._take(*_MIRRORED):
            operator = _MIRRORED[_MIRRORED[sign]]
            return self._compare(column, operator, self._value(), negated != (sign in ("!=", "<>")))
        if self._take("IS"):
            negated ^= bool(self._take("NOT"))
            self._need("NULL")
            return self._compare(column, "null", None, negated)
        if self._tokens[-1].text.upper() in ("", ")", "AND", "OR"):
            return self._compare(column, "=", True, negated)
        negated ^= bool(self._take("NOT"))
        if self._take("BETWEEN"):
            low = self._compare(column, ">=", self._value(), negated)
            self._need("AND")
            return Junction(not negated, (low, self._compare(column, "<=", self._value(), negated)))
        if self._take("IN"):
            self._need("(")
            among = self._joined(",", negated, lambda: self._compare(column, "=", self._value(), negated))
            self._need(")")
            return among
        if self._take("LIKE"):
            return self._compare(column, "like", re.split(r"[%_\\]", self._text())[0], negated)
        self._expected(f"a comparison, IN, BETWEEN, LIKE or IS NULL after the column {column[:40]!r}")

    def _compare(self, column: str, operator: str, value: Value | None, negated: bool) -> Comparison:
        self._count += 1
        if self._count > MAX_COMPARISONS:
            raise ValueError(f"has more than {MAX_COMPARISONS:,} comparisons; state a range instead")
        return Comparison(column, operator, value, negated)

    def _column(self) -> str:
        token = self._tokens[-1]
        if token.kind != "name" or token.text.upper() in _RESERVED:
            self._expected("a column")
        parts = re.findall(_PART, self._tokens.pop().text)
        return ".".join(part[1:-1].replace('""', '"') if part[0] in '"`' else part for part in parts)

    def _value(self) -> Value:
        value = self._literal()
        if value is None:
            self._expected("a number, 'text' in single quotes, TRUE, FALSE or DATE '2024-01-31'")
        return value

    def _literal(self) -> Value | None:
        token = self._tokens[-1]
        if token.kind == "number":
            return Decimal(self._tokens.pop().text)
        if token.kind == "text":
            return self._text()
        if token.text.upper() in ("DATE", "TIMESTAMP", "TIMESTAMPTZ") and self._tokens[-2].kind == "text":
            self._tokens.pop()
            try:
                moment = datetime.fromisoformat(self._tokens[-1].text[1:-1])
            except ValueError:
                self._expected("a date like '2024-01-31' or '2024-01-31 23:59:00+01:00'")
            self._tokens.pop()
            return moment
        word = self._take("TRUE", "FALSE")
        return word == "TRUE" if word else None

    def _text(self) -> str:
        if self._tokens[-1].kind != "text":
            self._expected("'text' in single quotes")
        return self._tokens.pop().text[1:-1].replace("''", "'")

    def _take(self, *words: str) -> str:
        return self._tokens.pop().text.upper() if self._tokens[-1].text.upper() in words else ""

    def _need(self, word: str) -> None:
        if not self._take(word):
            self._expected(word)

    def _expected(self, what: str) -> NoReturn:
        token = self._tokens[-1]
        found = f"{token.text[:40]!r} at character {token.at + 1}" if token.text else "the end"
        raise ValueError(f"expected {what}, but found {found}")
