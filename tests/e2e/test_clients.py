"""Real clients, each with only its endpoint changed, write, list, read, overwrite and delete."""

import io
import os
import subprocess
import sys

import obstore
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import s3fs
from obstore.store import S3Store

from tests.e2e import engines, sales
from tests.e2e.compare import MiB, noise
from tests.support.environment import REGION, environment
from tests.support.programs import program

# "large" is over every client's threshold, as set below, for multipart uploads and ranged downloads.
FILES = {"empty": b"", "a b+c=é.txt": b"text", "dir/large": noise(11 * MiB)}


class Boto3:
    def __init__(self, s3, bucket, folder):
        self.client, self.bucket = s3.boto3(), bucket

    def write(self, key, body):
        self.client.upload_fileobj(io.BytesIO(body), self.bucket, key)

    def read(self, key):
        sink = io.BytesIO()
        self.client.download_fileobj(self.bucket, key, sink)
        return sink.getvalue()

    def copy(self, source, key):
        self.client.copy({"Bucket": self.bucket, "Key": source}, self.bucket, key)

    def list(self):
        return [each["Key"] for each in self.client.list_objects_v2(Bucket=self.bucket)["Contents"]]

    def delete(self, key):
        self.client.delete_object(Bucket=self.bucket, Key=key)


class S3fs:
    def __init__(self, s3, bucket, folder):
        self.fs, self.root = s3fs.S3FileSystem(**engines.s3fs_options(s3)), f"{bucket}/"

    def write(self, key, body):
        with self.fs.open(self.root + key, "wb", block_size=5 * MiB) as file:
            file.write(body)

    def read(self, key):
        with self.fs.open(self.root + key, block_size=5 * MiB) as file:
            return b"".join(iter(lambda: file.read(MiB), b""))

    def copy(self, source, key):
        self.fs.copy(self.root + source, self.root + key)

    def list(self):
        return [path.removeprefix(self.root) for path in self.fs.find(self.root)]

    def delete(self, key):
        self.fs.rm(self.root + key)


class Obstore:
    def __init__(self, s3, bucket, folder):
        keys = {"access_key_id": s3.access_key, "secret_access_key": s3.secret_key}
        self.store = S3Store(
            bucket, endpoint=s3.url, region=REGION, client_options={"allow_http": True}, **keys
        )

    def write(self, key, body):
        obstore.put(self.store, key, body)

    def read(self, key):
        return bytes(obstore.get(self.store, key).bytes())

    def copy(self, source, key):
        obstore.copy(self.store, source, key)

    def list(self):
        return [each["path"] for each in obstore.list(self.store).collect()]

    def delete(self, key):
        obstore.delete(self.store, key)


class Arrow:
    def __init__(self, s3, bucket, folder):
        self.fs, self.root = engines.arrow_at(s3), f"{bucket}/"

    def write(self, key, body):
        with self.fs.open_output_stream(self.root + key) as file:
            file.write(body)

    def read(self, key):
        with self.fs.open_input_file(self.root + key) as file:
            return file.read()

    def copy(self, source, key):
        self.fs.copy_file(self.root + source, self.root + key)

    def list(self):
        found = self.fs.get_file_info(pa.fs.FileSelector(self.root, recursive=True))
        return [each.path.removeprefix(self.root) for each in found if each.is_file]

    def delete(self, key):
        self.fs.delete_file(self.root + key)


class Command:
    """A command-line client. Each one's `cp` goes between any two of a local path and an object."""

    cp, rm = ("cp",), ("rm",)

    def __init__(self, s3, bucket, folder):
        self.s3, self.root, self.local = s3, f"s3://{bucket}/", folder / "file"

    def run(self, *words) -> str:
        # rclone refuses a custom authority on an endpoint that has no TLS.
        env = environment(HOME=str(self.local.parent), AWS_CA_BUNDLE=None)
        done = subprocess.run([*self.command(), *words], env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def write(self, key, body):
        self.local.write_bytes(body)
        self.run(*self.cp, self.local, self.root + key)

    def read(self, key):
        self.local.unlink(missing_ok=True)
        self.run(*self.cp, self.root + key, self.local)
        return self.local.read_bytes()

    def copy(self, source, key):
        self.run(*self.cp, self.root + source, self.root + key)

    def delete(self, key):
        self.run(*self.rm, self.root + key)


class AwsCli(Command):
    def command(self):
        return [sys.executable, "-m", "awscli", "--endpoint-url", self.s3.url, "s3"]

    def list(self):
        return [line.split(maxsplit=3)[3] for line in self.run("ls", "--recursive", self.root).splitlines()]


class S5cmd(Command):
    cp = ("cp", "--part-size", "5")

    def command(self):
        return [program("s5cmd"), "--endpoint-url", self.s3.url, "--retry-count", "0"]

    def list(self):
        lines = self.run("ls", "--show-fullpath", self.root + "*").splitlines()
        return [line.removeprefix(self.root) for line in lines]


class Rclone(Command):
    cp, rm = ("copyto", "--ignore-times"), ("deletefile",)

    def __init__(self, s3, bucket, folder):
        super().__init__(s3, bucket, folder)
        self.root = f":s3:{bucket}/"

    def command(self):
        store = ["--s3-provider=Minio", "--s3-env-auth", f"--s3-endpoint={self.s3.url}"]
        parts = ["--s3-upload-cutoff=5M", "--multi-thread-cutoff=5M", "--multi-thread-chunk-size=5M"]
        return [
            program("rclone"),
            f"--config={os.devnull}",
            "--retries=1",
            "--low-level-retries=1",
            *store,
            *parts,
        ]

    def list(self):
        return self.run("lsf", "--recursive", "--files-only", self.root).splitlines()


@pytest.mark.parametrize("kind", [Boto3, AwsCli, S3fs, Obstore, Arrow, Rclone, S5cmd])
def test_a_client_writes_lists_reads_copies_and_deletes(sidecar, minio, bucket, tmp_path, kind):
    client = kind(sidecar, bucket, tmp_path)
    for key, body in FILES.items():
        client.write(key, body)
        assert minio.get(bucket, key).ok().body == body
        assert client.read(key) == body
    assert "-" in minio.head(bucket, "dir/large").headers["ETag"], "the upload was meant to be multipart"
    assert sorted(client.list()) == sorted(FILES)

    fetched = sidecar.metric("origin_bytes_total")
    assert client.read("dir/large") == FILES["dir/large"]
    assert sidecar.metric("origin_bytes_total") - fetched < MiB

    key = "a b+c=é.txt"
    client.copy("dir/large", key)
    assert client.read(key) == FILES["dir/large"]
    client.delete(key)
    assert sidecar.get(bucket, key).status == minio.get(bucket, key).status == 404


def write_with_duckdb(s3, bucket, table):
    with engines.duckdb_at(s3) as connection:
        connection.register("rows", table)
        connection.execute(f"COPY rows TO 's3://{bucket}/{sales.part_key(0)}' (FORMAT parquet)")


def write_with_polars(s3, bucket, table):
    options = engines.object_store_options(s3)
    pl.from_arrow(table).lazy().sink_parquet(f"s3://{bucket}/{sales.part_key(0)}", storage_options=options)


def write_with_pyarrow(s3, bucket, table):
    ds.write_dataset(
        table,
        f"{bucket}/sales",
        format="parquet",
        filesystem=engines.arrow_at(s3),
        basename_template="part-0{i}.parquet",
        existing_data_behavior="delete_matching",
    )


WRITERS = {"duckdb": write_with_duckdb, "polars": write_with_polars, "pyarrow": write_with_pyarrow}


@pytest.mark.parametrize("engine", WRITERS)
def test_an_engine_writes_parquet_and_reads_back_each_overwrite(sidecar, minio, bucket, engine):
    for seeds in (range(6), range(6, 8)):
        table = pa.concat_tables(map(sales.part, seeds))
        WRITERS[engine](sidecar, bucket, table)
        stored = pq.read_table(io.BytesIO(minio.get(bucket, sales.part_key(0)).ok().body))
        assert stored.sort_by("weight").equals(table.sort_by("weight"))
        assert engines.ENGINES[engine](sidecar, bucket, "sales") == sales.answer(seeds)
