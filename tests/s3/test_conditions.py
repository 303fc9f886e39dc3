import itertools
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outrider.s3.conditions import Conditions, parse_http_date

BEFORE, THEN, AFTER = (formatdate(1_700_000_000 + step, usegmt=True) for step in (-1, 0, 1))


@pytest.mark.parametrize(
    ("conditions", "status"),
    [
        (Conditions(if_match='"a"'), 200),
        (Conditions(if_match="a"), 200),
        (Conditions(if_match='"b", "a"'), 200),
        (Conditions(if_match="*"), 200),
        (Conditions(if_match='"b"'), 412),
        (Conditions(if_unmodified_since=THEN), 200),
        (Conditions(if_unmodified_since=BEFORE), 412),
        (Conditions(if_match="a", if_unmodified_since=BEFORE), 200),
        (Conditions(if_none_match="*"), 304),
        (Conditions(if_none_match='"b"'), 200),
        (Conditions(if_modified_since=THEN), 304),
        (Conditions(if_modified_since=BEFORE), 200),
        (Conditions(if_none_match="a", if_modified_since=BEFORE), 304),
        (Conditions(if_none_match="b", if_modified_since=AFTER), 200),
        (Conditions(if_match="b", if_none_match="a"), 412),
        (Conditions(if_modified_since="yesterday"), 200),
    ],
)
def test_conditions_are_evaluated_in_the_order_s3_documents(conditions, status):
    assert conditions.evaluate('"a"', THEN) == status


def test_minio_agrees_on_every_combination_that_the_cache_answers(minio, bucket):
    etag = minio.put(bucket, "key", b"x").headers["ETag"]
    modified = minio.head(bucket, "key").headers["Last-Modified"]
    tags = [None, etag, etag.strip('"'), '"other"', "*", f'"other", {etag}', f"W/{etag}"]
    dates = [None, BEFORE, modified, formatdate(time.time() + 60, usegmt=True), "never"]
    names = ("If-Match", "If-Unmodified-Since", "If-None-Match", "If-Modified-Since")
    statuses = set()
    for values in itertools.product(tags, dates, tags, dates):
        if Conditions(*values).portable:
            headers = {name: value for name, value in zip(names, values, strict=True) if value}
            status = minio.get(bucket, "key", headers).status
            assert Conditions(*values).evaluate(etag, modified) == status, headers
            statuses.add(status)
    assert statuses == {200, 304, 412}


@given(st.integers(0, 2**33))
def test_an_http_date_reads_back(moment):
    assert parse_http_date(formatdate(moment, usegmt=True)) == moment


def test_an_impossible_date_is_no_date():
    assert parse_http_date("Mon, 31 Feb 2024 00:00:00 GMT") is None
