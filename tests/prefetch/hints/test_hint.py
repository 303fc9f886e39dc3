"""Checking a hint, and matching its names to files and columns."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outrider.config import Settings
from outrider.formats.layout import Schema, bits
from outrider.policy import Policy
from outrider.prefetch.fetch.targets import matches
from outrider.prefetch.hints import hint as limits
from outrider.prefetch.hints.hint import HintError, decode, parse_hint
from outrider.prefetch.hints.selection import Selection

POLICY = Policy(Settings(allow=("lake/t/",)))
FILE, GOOD = "s3://lake/t/a", {"prefix": "s3://lake/t"}
BAD = [
    ([], "body"),
    ({}, "files"),
    (GOOD | {"files": [FILE]}, "files"),
    (GOOD | {"colums": []}, "colums"),
    ({"files": FILE}, "files"),
    ({"files": []}, "files"),
    ({"files": [FILE] * (limits.MAX_NAMED_FILES + 1)}, "files"),
    ({"files": [FILE, "lake/t/b"]}, "files[1]"),
    ({"files": ["s3://lake/t/"]}, "files[0]"),
    ({"files": ["s3://lake/t/../u"]}, "files[0]"),
    ({"files": [FILE + "\ud800"]}, "files[0]"),
    ({"files": [FILE + "a" * 1024]}, "files[0]"),
    ({"files": [{"range": [0, 1]}]}, "files[0].url"),
    ({"files": [{"url": FILE, "range": [0, True]}]}, "files[0].range[1]"),
    ({"files": [{"url": FILE, "start": 0}]}, "files[0].start"),
    (
        {"files": [{"url": FILE, "range": [0, 1]}] * (limits.MAX_SPLITS + 1)},
        f"files[{limits.MAX_SPLITS}].url",
    ),
    ({"prefix": "s3://bad bucket/t/"}, "prefix"),
    ({"prefix": "s3://"}, "prefix"),
    (GOOD | {"range": "0-5"}, "range"),
    (GOOD | {"range": [5, 5]}, "range"),
    (GOOD | {"range": [0.5, 5]}, "range[0]"),
    (GOOD | {"range": [-1, 5]}, "range[0]"),
    (GOOD | {"range": [0, 1 << 63]}, "range[1]"),
    (GOOD | {"split_rule": "last"}, "split_rule"),
    (GOOD | {"columns": "a,b"}, "columns"),
    (GOOD | {"columns": ["a", 3]}, "columns[1]"),
    (GOOD | {"columns": ["a" * (limits.MAX_COLUMN_LENGTH + 1)]}, "columns[0]"),
    (GOOD | {"columns": ["a"] * (limits.MAX_COLUMNS + 1)}, "columns"),
    (GOOD | {"filter": [["a", ">", 1]]}, "filter"),
    (GOOD | {"filter": "a >"}, "filter"),
    (GOOD | {"merge_gap": "1MiB"}, "merge_gap"),
    (GOOD | {"tail": limits.MAX_TAIL + 1}, "tail"),
    (GOOD | {"format": {}}, "format"),
    (GOOD | {"warm": "yes"}, "warm"),
    (GOOD | {"warm": True, "requester_pays": True}, "requester_pays"),
]


def refusal(body: bytes) -> HintError:
    with pytest.raises(HintError) as caught:
        parse_hint(decode(body), POLICY)
    return caught.value


@pytest.mark.parametrize(("document", "field"), BAD, ids=[field for _, field in BAD])
def test_a_bad_hint_names_its_field(document, field):
    error = refusal(json.dumps(document).encode())
    assert (error.status, error.field) == (400, field)
    assert str(error).startswith(f"{field}: ")


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"[" * 100_000, b"9" * 5000], ids=len)
def test_a_body_that_is_not_json_is_refused(body):
    assert refusal(body).field == "body"


def test_a_field_given_twice_is_refused():
    assert refusal(b'{"prefix": "s3://lake/t/", "columns": ["a"], "columns": ["b"]}').field == "columns"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_hint_may_be_saved_as_windows_saves_it(encoding):
    body = '{"prefix": "s3a://lake/t/é",\r\n"filter": null}\r\n'.encode(encoding)
    assert parse_hint(decode(body), POLICY).prefix.key == "t/é"


@pytest.mark.parametrize(
    "document",
    [
        {"prefix": "s3://lake/"},
        {"prefix": "s3://lake/t*"},
        {"prefix": "s3://sea/t/"},
        {"files": [FILE, "s3://lake/u"]},
    ],
)
def test_the_allow_list_applies(document):
    assert refusal(json.dumps(document).encode()).status == 403


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(FILE),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["url", "range"]), inner),
    max_leaves=5,
)


@given(st.sampled_from(["files", "prefix", "range", "split_rule", "columns", "filter", "format"]), JSON)
def test_any_value_is_taken_or_blamed_on_its_field(field, value):
    document = ({} if field == "files" else GOOD) | {field: value}
    try:
        hint = parse_hint(document, POLICY)
    except HintError as error:
        assert error.field.startswith(field) or value is None
    else:
        assert hint.prefix or hint.files


def test_splits_of_one_file_are_gathered():
    files = [{"url": FILE, "range": [0, 5]}, FILE + "b", {"url": FILE, "range": [9.0, 12]}]
    hint = parse_hint({"files": files, "range": [1, 2]}, POLICY)
    assert [target.splits for target in hint.files] == [((0, 5), (9, 12)), ((1, 2),)]


PATHS = (
    "id",
    "Id2",
    "p.x",
    "p.y",
    "tags.list.element",
    "l.list.element.v",
    "m.key_value.key",
    "m.key_value.value",
)


@pytest.mark.parametrize(
    ("name", "leaves", "scalar"),
    [
        ("id", [0], True),
        ("ID2", [1], True),
        ("p", [2, 3], False),
        ("p.y", [3], True),
        ("tags", [4], False),
        ("tags.list.element", [4], False),
        ("l.v", [5], False),
        ("m", [6, 7], False),
        ("m.value", [7], False),
        ("i", [], False),
        ("x", [], False),
    ],
)
def test_a_name_selects_its_leaves(name, leaves, scalar):
    selection = Selection(Schema(PATHS, PATHS), [name], None)
    assert list(bits(selection.masks.get(name, 0))) == leaves
    assert (name in selection.scalars) is scalar


def test_a_tables_names_follow_renames_and_not_a_dropped_namesake():
    table = {"new": ("#1",), "b": ("#9",)}
    numbered = Selection(Schema(("old", "b"), ("#1", "#2")), table, table)
    assert (numbered.masks, numbered.scalars) == ({"new": 1}, {"new": 0})
    imported = Selection(Schema(("new", "b"), ("new", "b")), table, table)
    assert imported.masks == {"new": 1, "b": 2}


@pytest.mark.parametrize(
    ("pattern", "key", "expected"),
    [
        ("t/*.parquet", "t/a.parquet", True),
        ("t/*.parquet", "t/p=1/a.parquet", False),
        ("t/**/*.parquet", "t/a.parquet", True),
        ("t/**", "t/p=1/q=2/a", True),
        ("t/[a]?*", "t/[a]?1", True),
        ("t/[a]?*", "t/ab1", False),
    ],
)
def test_patterns_match_folder_by_folder(pattern, key, expected):
    assert matches(pattern, key) is expected
