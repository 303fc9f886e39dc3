import sys
from pathlib import Path

import pytest

import outrider
from outrider.config import ConfigError, MiB
from tests.cli.scanning import FILES, ROW_GROUPS, ROWS, put_table
from tests.support.processes import Process
from tests.support.waiting import wait_until


def rows_by_engine(s, bucket):
    import boto3
    import datafusion
    import duckdb
    import duckdb_extension_httpfs
    import pandas
    import polars
    import pyarrow.fs
    import pyarrow.parquet
    from datafusion.object_store import AmazonS3

    url = f"s3://{bucket}/table/"
    duck = duckdb.connect(config={"autoinstall_known_extensions": False})
    [extension] = Path(duckdb_extension_httpfs.__path__[0]).rglob("httpfs.duckdb_extension")
    duck.execute(f"LOAD '{extension}'; {s.duckdb}")
    fusion = datafusion.SessionContext()
    fusion.register_object_store("s3://", AmazonS3(bucket, **s.datafusion))
    arrow = pyarrow.fs.S3FileSystem(**s.pyarrow)
    return {
        "duckdb": lambda: duck.sql(f"select count(b) from '{url}*.parquet'").fetchone()[0],
        "polars": lambda: len(polars.read_parquet(url + "*.parquet", storage_options=s.polars)),
        "datafusion": lambda: fusion.read_parquet(url).count(),
        "pyarrow": lambda: len(pyarrow.parquet.read_table(f"{bucket}/table", filesystem=arrow)),
        "pandas": lambda: len(pandas.read_parquet(url, storage_options=s.pandas)),
        "boto3": lambda: (
            boto3.client("s3", **s.boto3).list_objects_v2(Bucket=bucket)["KeyCount"] * ROW_GROUPS * ROWS
        ),
    }


def test_each_engine_s_options_lead_it_through_the_sidecar(minio, bucket, tmp_path):
    put_table(minio, bucket)
    secrets = {"client_keys": {"notebook": "it's secret"}, "admin_token": "sesame"}
    with outrider.sidecar(upstream=minio.url, ram="64MiB", disk_dir=tmp_path, **secrets) as s:
        assert s.status()["memory"]["limit_bytes"] == 64 * MiB
        for engine, rows in rows_by_engine(s, bucket).items():
            before = sum(s.status()["requests"].values())
            assert rows() == FILES * ROW_GROUPS * ROWS, engine
            assert sum(s.status()["requests"].values()) > before, engine
    with pytest.raises(ConfigError, match="no answer"):
        s.status()


def test_a_sidecar_that_cannot_start_raises_the_cause(origin):
    with (
        pytest.raises(ConfigError, match="did you mean ram"),
        outrider.sidecar(upstream=origin.url, rma="1GiB"),
    ):
        pass
    with (
        pytest.raises(ConfigError, match="--trust-network"),
        outrider.sidecar(upstream=origin.url, listen="0.0.0.0:0"),
    ):
        pass


def test_the_sidecar_ends_when_its_parent_is_killed(origin, tmp_path):
    notebook = f"""
import outrider, time
with outrider.sidecar(upstream={origin.url!r}, log_level="debug") as s:
    print("started", flush=True)
    time.sleep(120)
"""
    with Process([sys.executable, "-c", notebook], tmp_path / "log") as parent:
        wait_until(lambda: "started\n" in parent.log)
        parent.kill()
        assert wait_until(lambda: '"stopped"' in parent.log)


def test_every_public_name_can_be_imported():
    assert [getattr(outrider, name).__name__ for name in outrider.__all__] == outrider.__all__


def test_the_status_names_an_upstream_that_came_from_the_environment(origin, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", origin.url)
    with outrider.sidecar(ram="16MiB", prefetch=False) as s:
        assert s.status()["upstream"] == origin.url
