"""Writes reach the store unchanged, once, and whole or not at all; the next read sees them."""

import contextlib
import gzip
import hashlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.compare import MiB, noise, same
from tests.support.endpoint import Reply, path_of
from tests.support.faults import error
from tests.support.waiting import wait_until


@pytest.fixture
def cached(watched, minio, bucket) -> str:
    """The path of an object, "key", whose bytes b"old" are in the cache of `watched`."""
    minio.put(bucket, "key", b"old")
    assert [watched.get(bucket, "key").served for _ in range(2)] == ["miss", "hit"]
    return path_of(bucket, "key")


def start_multipart(client, bucket: str, body: bytes) -> dict:
    """Uploads one part of "key", and returns the arguments that would complete it."""
    upload = {"Bucket": bucket, "Key": "key"}
    upload["UploadId"] = client.create_multipart_upload(**upload)["UploadId"]
    etag = client.upload_part(**upload, PartNumber=1, Body=body)["ETag"]
    return upload | {"MultipartUpload": {"Parts": [{"PartNumber": 1, "ETag": etag}]}}


def copy_from_another(client, bucket: str) -> None:
    client.put_object(Bucket=bucket, Key="source", Body=b"new")
    client.copy_object(Bucket=bucket, Key="key", CopySource=f"{bucket}/source")


WRITES = {
    "put": lambda client, bucket: client.put_object(Bucket=bucket, Key="key", Body=b"new"),
    "put-same-bytes": lambda client, bucket: client.put_object(
        Bucket=bucket, Key="key", Body=b"old", ContentType="text/new"
    ),
    "copy": copy_from_another,
    "copy-onto-itself": lambda client, bucket: client.copy_object(
        Bucket=bucket, Key="key", CopySource=f"{bucket}/key", MetadataDirective="REPLACE", Metadata={"a": "b"}
    ),
    "multipart": lambda client, bucket: client.complete_multipart_upload(
        **start_multipart(client, bucket, b"new")
    ),
    "delete": lambda client, bucket: client.delete_object(Bucket=bucket, Key="key"),
    "batch-delete": lambda client, bucket: client.delete_objects(
        Bucket=bucket, Delete={"Objects": [{"Key": "other"}, {"Key": "key"}], "Quiet": True}
    ),
    "tagging": lambda client, bucket: client.put_object_tagging(
        Bucket=bucket, Key="key", Tagging={"TagSet": [{"Key": "a", "Value": "b"}]}
    ),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_the_next_read_sees_a_write(watched, minio, bucket, cached, write, method):
    write(watched.boto3(), bucket)
    assert same(watched, minio, method, cached).served != "hit"
    same(watched, minio, "GET", cached)


def test_a_bucket_that_is_forced_away_and_made_again_is_empty(watched, minio, bucket, cached):
    watched.request("DELETE", f"/{bucket}", {"x-minio-force-delete": "true"}).ok()
    watched.request("PUT", f"/{bucket}").ok()
    assert same(watched, minio, "GET", cached).code == "NoSuchKey"


def test_an_upload_reaches_the_store_before_the_client_has_finished_sending(serve):
    """The sidecar streams: all but its last bytes pass on while the rest is yet to come."""
    piece, pieces = noise(MiB), 64
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sidecar = serve(f"http://127.0.0.1:{listener.getsockname()[1]}", "--ram", "4MiB")
        headers = {"Content-Length": str(5 * 10**9), "x-amz-content-sha256": "UNSIGNED-PAYLOAD"}
        with contextlib.closing(sidecar.begin("PUT", "/bucket/key", headers)) as upload:
            upload.send(piece)
            listener.settimeout(upload.timeout)
            store, _ = listener.accept()
            store.settimeout(upload.timeout)
            with store, store.makefile("rb") as received:
                head = [line.lower() for line in iter(received.readline, b"\r\n")]
                assert b"content-length: 5000000000\r\n" in head
                for _ in range(pieces):
                    sending = threading.Thread(target=upload.send, args=[piece])
                    sending.start()
                    assert received.read(MiB) == piece
                    sending.join()


@pytest.mark.parametrize("body", [b"", b"bytes"])
def test_expect_continue_is_answered_before_the_body_is_sent(sidecar, minio, bucket, body):
    upload = sidecar.begin("PUT", path_of(bucket, "key"), {"Expect": "100-continue"}, body)
    with contextlib.closing(upload):
        assert upload.sock.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 100"
        upload.send(body)
        assert Reply.read(upload.getresponse()).status == 200
    assert minio.get(bucket, "key").ok().body == body


@pytest.mark.parametrize(
    "body", [gzip.compress(b"text " * 1000), b"not gzip at all"], ids=["gzip", "mislabelled"]
)
def test_an_encoded_body_is_stored_as_sent(sidecar, minio, bucket, body):
    sidecar.put(bucket, "key", body, {"Content-Encoding": "gzip"})
    stored = minio.get(bucket, "key")
    assert (stored.body, stored.headers["Content-Encoding"]) == (body, "gzip")


@pytest.mark.parametrize("digest", [None, "UNSIGNED-PAYLOAD"], ids=["hashed", "unsigned"])
@pytest.mark.parametrize("missing", [1, 2 * MiB])
def test_an_upload_that_breaks_off_publishes_nothing(sidecar, minio, bucket, digest, missing):
    minio.put(bucket, "key", b"old")
    body = noise(3 * MiB)
    for key in ("key", "fresh"):
        sidecar.get(bucket, key)
        headers = {"x-amz-content-sha256": digest} if digest else {}
        with contextlib.closing(sidecar.begin("PUT", path_of(bucket, key), headers, body)) as upload:
            upload.send(body[:-missing])
            assert sidecar.get(bucket, key).status == (200 if key == "key" else 404)
            upload.sock.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ConnectionError):
                assert Reply.read(upload.getresponse()).status == 400
    assert same(sidecar, minio, "GET", path_of(bucket, "key")).body == b"old"
    assert same(sidecar, minio, "GET", path_of(bucket, "fresh")).status == 404


@pytest.mark.parametrize(
    "claim",
    [
        {"x-amz-content-sha256": hashlib.sha256(b"other").hexdigest()},
        {"Content-MD5": "1B2M2Y8AsgTpgAmY7PhCfg=="},
        {"x-amz-checksum-crc32": "AAAAAA=="},
    ],
    ids=lambda claim: next(iter(claim)),
)
def test_a_body_that_fails_its_checksum_is_refused_and_not_stored(sidecar, minio, bucket, claim):
    through, direct = (s3.request("PUT", path_of(bucket, "key"), claim, b"bytes") for s3 in (sidecar, minio))
    assert (through.status, through.code) == (400, direct.code)
    assert minio.get(bucket, "key").status == 404


def test_an_unfinished_or_aborted_multipart_upload_publishes_nothing(watched, minio, bucket, cached):
    client = watched.boto3()
    upload = start_multipart(client, bucket, b"new")
    assert same(watched, minio, "GET", cached).body == b"old"
    client.abort_multipart_upload(Bucket=bucket, Key="key", UploadId=upload["UploadId"])
    with pytest.raises(client.exceptions.ClientError, match="NoSuchUpload"):
        client.complete_multipart_upload(**upload)
    assert same(watched, minio, "GET", cached).body == b"old"


def test_a_form_post_and_a_rename_are_not_implemented_and_never_reach_the_store(watched, wire, bucket):
    form = b'--x\r\nContent-Disposition: form-data; name="key"\r\n\r\nkey\r\n--x--\r\n'
    replies = [
        watched.request("POST", f"/{bucket}", {"Content-Type": "multipart/form-data; boundary=x"}, form),
        watched.request("PUT", f"/{bucket}/new?renameObject=", {"x-amz-rename-source": f"/{bucket}/key"}),
    ]
    assert [(reply.status, reply.code) for reply in replies] == [(501, "NotImplemented")] * 2
    assert wire.log == []


@pytest.mark.parametrize("status", [200, 500, 503])
def test_a_write_that_took_effect_but_reports_an_error_invalidates_and_is_not_retried(
    watched, wire, cached, status
):
    failure = error(status, "InternalError")
    wire.reply(failure, applied=True, method="PUT")
    reply = watched.request("PUT", cached, body=b"new")
    assert (reply.status, reply.body) == (status, failure.body)
    assert [seen.method for seen in wire.log].count("PUT") == 1
    assert watched.request("GET", cached).body == b"new"


@pytest.mark.parametrize(("method", "body"), [("PUT", b"new"), ("PUT", b""), ("DELETE", b"")])
def test_a_write_whose_answer_is_lost_invalidates_and_is_not_retried(
    watched, wire, minio, bucket, cached, method, body
):
    # Leaves an idle connection, which is the kind that HTTP clients resend on.
    watched.put(bucket, "other", b"")
    wire.drop(applied=True, method=method, key="key")
    assert watched.request(method, cached, body=body).status >= 500
    assert [seen.method for seen in wire.log if seen.key == "key"].count(method) == 1
    assert same(watched, minio, "GET", cached).body != b"old"


def test_a_write_that_commits_after_its_client_has_gone_is_still_seen(watched, wire, minio, bucket, cached):
    gate = wire.hold(method="PUT")
    with contextlib.closing(watched.begin("PUT", cached, body=b"new")) as upload:
        upload.send(b"new")
        gate.wait()
    for _ in range(3):
        assert watched.get(bucket, "key").body == b"old"
    gate.open()
    wait_until(lambda: minio.get(bucket, "key").body == b"new")
    assert watched.get(bucket, "key").body == b"new"


def test_a_write_after_a_refused_write_succeeds(sidecar, minio, bucket):
    target = path_of(bucket, "key")
    for attempt, size in enumerate([0, 10, 100_000, 2 * MiB] * 3):
        sidecar.put(bucket, "key", b"%d" % attempt)
        assert sidecar.request("PUT", target, {"If-None-Match": "*"}, bytes(size)).status == 412
    assert same(sidecar, minio, "GET", target).body == b"11"


@pytest.mark.parametrize("condition", ["If-None-Match", "If-Match"])
def test_one_of_several_racing_conditional_writers_wins(sidecar, minio, bucket, condition):
    value = minio.put(bucket, "commit", b"base").headers["ETag"] if condition == "If-Match" else "*"
    sidecar.get(bucket, "commit")

    def commit(writer: int) -> int:
        return sidecar.request("PUT", path_of(bucket, "commit"), {condition: value}, b"%d" % writer).status

    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(commit, range(6)))
    assert sorted(statuses) == [200] + [412] * 5
    assert sidecar.get(bucket, "commit").body == b"%d" % statuses.index(200)
