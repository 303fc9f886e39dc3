"""Tables in MinIO, written by PyIceberg and deltalake: 210 files from 30 commits to 7 partitions."""

from dataclasses import dataclass

import pytest

from loadtests.harness import engines
from loadtests.scans import tables
from tests.support.environment import ACCESS_KEY, SECRET_KEY

ROWS = 1000


@dataclass(frozen=True)
class Written:
    bucket: str
    location: str
    versions: list[int]  # what a reader calls the table after each commit

    @staticmethod
    def sums(commits=tables.COMMITS, part=None):
        """The right answer, from the rows that were written."""
        rows = slice(None) if part is None else slice(part, None, tables.PARTITIONS)
        batches = [tables.batch(commit, ROWS) for commit in range(commits)]
        return [sum(int(each[name].to_numpy()[rows].sum()) for each in batches) for name in tables.COLUMNS]


@pytest.fixture(autouse=True)
def readers_use_minio_keys(monkeypatch):
    monkeypatch.setattr(engines, "KEY", ACCESS_KEY)
    monkeypatch.setattr(engines, "SECRET", SECRET_KEY)


@pytest.fixture(scope="session")
def iceberg(minio, tmp_path_factory):
    folder, bucket = tmp_path_factory.mktemp("iceberg"), minio.make_bucket()
    table = tables.write_iceberg(folder, f"s3://{bucket}/t", ROWS)
    minio.upload_folder(bucket, "t/", folder)
    return Written(bucket, table.metadata_location, [each.snapshot_id for each in table.snapshots()])


@pytest.fixture(scope="session")
def delta(minio, tmp_path_factory):
    folder, bucket = tmp_path_factory.mktemp("delta"), minio.make_bucket()
    tables.write_delta(folder, ROWS)
    minio.upload_folder(bucket, "t/", folder)
    return Written(bucket, f"s3://{bucket}/t", list(range(tables.COMMITS)))
