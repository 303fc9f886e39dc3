import pytest
from hypothesis import given
from hypothesis import strategies as st

from outrider.s3.ranges import ByteRange, parse_content_range, parse_range

offsets = st.integers(0, 60)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bytes=0-", (0, 10)),
        ("bytes=2-4", (2, 5)),
        ("bytes=2-400", (2, 10)),
        (f"bytes=2-{2**63 - 2}", (2, 10)),
        ("bytes=-3", (7, 10)),
        ("bytes=-300", (0, 10)),
        ("bytes=10-", None),
        ("bytes=-0", None),
    ],
)
def test_a_range_is_clamped_to_the_object(text, expected):
    assert parse_range(text).resolve(10) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "bytes=-",
        "bytes=5-4",
        "bytes=0-1,3-4",
        "bytes= 0-1",
        "rows=0-1",
        "bytes=\u0661-",
        "bytes=0-1\n",
        f"bytes={10**30}-",
        f"bytes=0-{2**63}",
        f"bytes=-{2**63}",
    ],
)
def test_a_malformed_range_is_left_to_the_origin(text):
    assert parse_range(text) is None


@given(offsets, offsets, offsets)
def test_a_range_selects_what_a_slice_does(first, more, size):
    data = range(size)
    for asked, expected in [
        (ByteRange(first, first + more), data[first : first + more + 1]),
        (ByteRange(first, None), data[first:]),
        (ByteRange(None, more + 1), data[-more - 1 :]),
    ]:
        assert parse_range(asked.header) == asked
        assert asked.resolve(size) == ((expected.start, expected.stop) if expected else None)


@given(st.text() | st.from_regex(r"bytes[= ][\d*]{0,3}-\d{0,3}(/[\d*]{0,3})?", fullmatch=True))
def test_any_text_gives_a_span_inside_the_object_or_none(text):
    asked = parse_range(text)
    span = asked and asked.resolve(100)
    assert span is None or 0 <= span[0] < span[1] <= 100
    answered = parse_content_range(text)
    assert answered is None or 0 <= answered[0] < answered[1] <= answered[2]


def test_a_content_range_needs_a_size_that_holds_it():
    assert parse_content_range("bytes 2-4/10") == (2, 5, 10)
    assert not any(map(parse_content_range, ["bytes */10", "bytes 2-4/*", "bytes 2-10/10", "bytes 4-2/10"]))
