import time
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outrider.s3.authorization import MAX_EXPIRES, Verifier, check_expiry
from outrider.s3.errors import S3Error
from tests.s3.clients import presign, request
from tests.support.endpoint import Endpoint

CLIENT = Endpoint("http://sidecar.test:7373", "app", "app-secret")
HOST = {"Host": CLIENT.address}
printable = st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=20)


def outcome(method, target, headers, later=0) -> str:
    try:
        Verifier({"app": "app-secret"}).verify(request(method, target, headers), time.time() + later)
    except S3Error as error:
        assert 400 <= error.status < 500
        return error.code
    return "accepted"


@given(st.text(), st.dictionaries(st.text(min_size=1), st.text(), max_size=3), printable)
def test_whatever_botocore_signs_is_accepted(key, params, note):
    query = "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in params.items())
    target = f"/bucket/{quote(key)}?{query}"
    assert outcome("PUT", target, CLIENT.sign("PUT", target, {"x-amz-meta-note": note})) == "accepted"
    assert outcome("GET", presign(CLIENT, "GET", target), HOST) == "accepted"


def test_a_path_sent_raw_and_signed_encoded_is_accepted():
    assert outcome("GET", "/bucket/x(=)", CLIENT.sign("GET", "/bucket/x%28%3D%29")) == "accepted"


@pytest.mark.parametrize(
    ("method", "target", "changes", "code"),
    [
        ("DELETE", "/bucket/key", {}, "SignatureDoesNotMatch"),
        ("GET", "/bucket/other", {}, "SignatureDoesNotMatch"),
        ("GET", "/bucket/key?acl", {}, "SignatureDoesNotMatch"),
        ("GET", "/bucket/key", {"Range": "bytes=0-"}, "SignatureDoesNotMatch"),
        ("GET", "/bucket/key", {"Host": "other.test"}, "SignatureDoesNotMatch"),
        ("GET", "/bucket/key", {"X-Amz-Content-SHA256": "UNSIGNED-PAYLOAD"}, "SignatureDoesNotMatch"),
        ("GET", "/bucket/key", {"X-Amz-Content-SHA256": None}, "InvalidRequest"),
        ("GET", "/bucket/key", {"x-amz-copy-source": "a/b"}, "AccessDenied"),
        ("GET", "/bucket/key", {"X-Amz-Date": None}, "AccessDenied"),
        ("GET", "/bucket/key", {"Authorization": None}, "AccessDenied"),
        ("GET", "/bucket/key", {"Authorization": "AWS app:c2ln"}, "InvalidRequest"),
        ("GET", "/bucket/key", {"Authorization": "AWS4-HMAC-SHA256 a=b"}, "AuthorizationHeaderMalformed"),
        ("GET", "/bucket/key?X-Amz-Signature=0", {}, "InvalidArgument"),
    ],
)
def test_a_request_changed_after_signing_is_refused(method, target, changes, code):
    headers = CLIENT.sign("GET", "/bucket/key", {"Range": "bytes=0-1"}) | changes
    assert outcome(method, target, {name: value for name, value in headers.items() if value}) == code


@pytest.mark.parametrize(
    ("key", "secret", "code"),
    [("app", "wrong", "SignatureDoesNotMatch"), ("who", "app-secret", "InvalidAccessKeyId")],
)
def test_other_credentials_are_refused(key, secret, code):
    assert outcome("GET", "/bucket", Endpoint(CLIENT.url, key, secret).sign("GET", "/bucket")) == code


@pytest.mark.parametrize(
    ("later", "code"),
    [(840, "accepted"), (-840, "accepted"), (960, "RequestTimeTooSkewed"), (-960, "RequestTimeTooSkewed")],
)
def test_clocks_may_differ_by_fifteen_minutes(later, code):
    assert outcome("GET", "/bucket", CLIENT.sign("GET", "/bucket"), later) == code


def test_a_presigned_url_works_only_within_its_time():
    target = presign(CLIENT, "GET", "/bucket/key", expires=3600)
    assert [outcome("GET", target, HOST, later) for later in (-1000, 3500, 3700)] == [
        "AccessDenied",
        "accepted",
        "AccessDenied",
    ]
    assert outcome("GET", target.replace("Expires=3600", "Expires=7200"), HOST) == "SignatureDoesNotMatch"
    too_long = presign(CLIENT, "GET", "/bucket/key", expires=MAX_EXPIRES + 1)
    assert outcome("GET", too_long, HOST) == "AuthorizationQueryParametersError"


def test_a_version_2_url_expires_too():
    check_expiry({"Signature": "x", "Expires": "100"}, now=99)
    with pytest.raises(S3Error, match="expired"):
        check_expiry({"Signature": "x", "Expires": "100"}, now=101)


def test_a_presigned_put_cannot_be_turned_into_a_copy():
    target = presign(CLIENT, "PUT", "/bucket/key")
    assert outcome("PUT", target, HOST | {"x-amz-copy-source": "other/key"}) == "AccessDenied"
    assert outcome("PUT", target + "&x-amz-copy-source=other%2Fkey", HOST) == "SignatureDoesNotMatch"


@given(st.integers(0, 400), st.integers(1, 30), st.text("/,;=%&0aZ\xe9\udcff", max_size=4))
def test_damaged_credentials_give_a_clean_refusal(at, removed, added):
    def damage(text, start=0):
        cut = start + at % (len(text) - start)
        return text[:cut] + added + text[cut + removed :]

    signed = CLIENT.sign("GET", "/bucket/key")
    for name in ("Authorization", "X-Amz-Date"):
        if damage(signed[name]).replace(" ", "") != signed[name].replace(" ", ""):
            assert outcome("GET", "/bucket/key", signed | {name: damage(signed[name])}) != "accepted"
    target = presign(CLIENT, "GET", "/bucket/key")
    damaged = damage(target, target.index("?") + 1)
    if outcome("GET", damaged, HOST) == "accepted":
        assert request(target=damaged).params == request(target=target).params
