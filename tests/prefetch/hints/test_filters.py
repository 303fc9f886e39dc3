"""Filters prune what they can, and never a row group that holds a row which a real engine would return."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outrider.prefetch.hints.filters import may_match
from outrider.prefetch.hints.where import MAX_COMPARISONS, MAX_DEPTH, MAX_LENGTH, parse_filter

BOUNDS = {
    "n": (10, 20),
    "one": (7, 7),
    "f": (0.5, 0.5),
    "single": (0.10000000149011612, 0.10000000149011612),
    "price": (Decimal("1.10"), Decimal("2.20")),
    "s": ("delta", "golf"),
    "raw": (b"a", b"b"),
    "flag": (False, False),
    "day": (date(2024, 1, 10), date(2024, 1, 20)),
    "local": (datetime(2024, 1, 10), datetime(2024, 1, 11)),
    "utc": (datetime(2024, 1, 10, tzinfo=UTC), datetime(2024, 1, 11, tzinfo=UTC)),
    'odd "name".x': (1, 2),
}


@pytest.mark.parametrize(
    "text",
    [
        *("n = 9", "n == 21", "n < 10", "n <= 9.5", "n > 20", "21 <= n", "n = '30'", "n > 2e1", "n < -1"),
        *("one != 7", "one <> 7", "one NOT IN (1, 7)", "NOT n >= 10", "not (n < 30 or f = 3)"),
        *("n BETWEEN 1 AND 9", "n NOT BETWEEN 10 AND 20", "n IN (1, 21)", "WHERE n = 15 AND one = 8"),
        *("f > 0.5", "price > 2.20", "s = 'hotel'", "s LIKE 'ho%'", "s < 'delta'", "flag", "flag = TRUE"),
        *("day < '2024-01-10'", "day > DATE '2024-01-20'", "local > TIMESTAMP '2024-01-11 00:00:00'"),
        *("utc > '2024-01-11T01:00:00+01:00'", "utc > '2024-01-12'", '"odd ""name""".`x` = 3'),
    ],
)
def test_a_row_group_that_cannot_match_is_pruned(text):
    assert not may_match(parse_filter(text), {}, BOUNDS.get)


@pytest.mark.parametrize(
    "text",
    [
        *("n = 10", "n >= 20", "n != 15", "n = 1 OR one = 7", "NOT flag", "s LIKE 'go%'", "s LIKE '%z'"),
        *("absent = 1", "NOT absent = 1", "n = 'ten'", "s = 5", "raw = 'z'", "n = TRUE", "day = 'soon'"),
        *("n IS NULL", "n IS NOT NULL", "s NOT LIKE 'e%'", "f < 1e999", "utc < '0001-01-01'"),
        *("f != 0.5", "NOT f <= 0.5"),  # NaN
        "single = 0.1",  # as a 32-bit float
        *("utc > '2024-01-11 09:00:00'", "local < '2024-01-09T20:00:00Z'"),  # in some time zone
        "day < TIMESTAMP '2024-01-10 12:00:00'",
    ],
)
def test_a_row_group_is_kept_if_it_may_match_or_in_doubt(text):
    assert may_match(parse_filter(text), {}, BOUNDS.get)


@pytest.mark.parametrize(
    ("value", "text", "kept"),
    [
        ("01", "p = 1", True),
        ("01", "P = 2", False),
        ("10", "p > '9'", True),
        ("10", "p > 10", False),
        ("north", "p = 'south'", False),
        ("north", "p = 3", True),
        ("New%20York", "p = 'New York'", True),
        ("2024-01-31", "p >= DATE '2024-02-01'", False),
        ("2024-01-31", "p = '2024-01-31 00:00:00'", True),
        ("true", "NOT p", False),
        ("__HIVE_DEFAULT_PARTITION__", "p IS NULL", True),
        ("__HIVE_DEFAULT_PARTITION__", "p != 1", False),
        ("1", "p IS NULL", False),
        ("1", "p = 2 OR other = 3", True),
    ],
)
def test_partition_values_prune_only_if_every_type_agrees(value, text, kept):
    assert may_match(parse_filter(text), {"p": value}) is kept


def conditions():
    number, column = st.integers(-1, 6), st.sampled_from("xy")
    simple = st.one_of(
        st.builds("{} {} {}".format, column, st.sampled_from(["=", "!=", "<", "<=", ">", ">="]), number),
        st.builds("{} {} {}".format, number, st.sampled_from(["<>", "<", ">="]), column),
        st.builds(
            "{} {} {} AND {}".format, column, st.sampled_from(["BETWEEN", "NOT BETWEEN"]), number, number
        ),
        st.builds("{} {} ({}, {})".format, column, st.sampled_from(["IN", "NOT IN"]), number, number),
    )
    return st.recursive(
        simple,
        lambda inner: (
            st.builds("NOT ({})".format, inner)
            | st.builds("{} {} {}".format, inner, st.sampled_from(["AND", "OR", "AND NOT"]), inner)
        ),
        max_leaves=5,
    )


@settings(max_examples=300)
@given(conditions(), st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=3))
def test_pruning_agrees_with_duckdb(text, rows):
    values = ", ".join(map(str, rows))
    matches = duckdb.sql(f"SELECT count(*) FROM (VALUES {values}) t(x, y) WHERE {text}").fetchone()[0] > 0
    bounds = {
        name: (min(column), max(column)) for name, column in zip("xy", zip(*rows, strict=True), strict=True)
    }
    kept = may_match(parse_filter(text), {}, bounds.get)
    assert kept == matches if len(rows) == 1 else kept >= matches


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a >", "expected a number.* but found the end"),
        ('a = "b"', "single quotes"),
        ("a = 'open", "at character 5"),
        ("day > 2024-01-31", "'-01' at character 11"),
        ("lower(a) = 'b'", "after the column 'lower'"),
        ("(a = 1", r"expected \)"),
        ("a = 1 b = 2", "expected AND, OR or the end"),
        ("a = DATE '31/01/2024'", "a date like"),
        ("NOT " * (MAX_DEPTH + 1) + "a", f"more than {MAX_DEPTH} deep"),
        ("(" * 5000, f"more than {MAX_DEPTH} deep"),
        (f"a IN ({'1,' * MAX_COMPARISONS}1)", "more than 1,000 comparisons"),
        (" " * MAX_LENGTH + "a", "the limit is"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_filter_says_what_was_expected_and_where(text, message):
    with pytest.raises(ValueError, match=message):
        parse_filter(text)
