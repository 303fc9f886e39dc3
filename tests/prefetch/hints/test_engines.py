"""Real engines over MinIO, with hints."""

import pyarrow as pa
from deltalake import write_deltalake

from loadtests.scans import tables
from outrider.hint_client import hint
from tests.e2e import sales
from tests.e2e.engines import ENGINES
from tests.prefetch.hints.lake import at_rest

SEEDS = range(4)


def test_each_engine_gets_its_answer_from_what_the_hint_fetched(serve, minio, relay):
    sidecar = serve(relay.url, "--metadata-ttl", "1h")
    for name, engine in ENGINES.items():
        sales.upload(minio, bucket := minio.make_bucket(), SEEDS)
        table = f"s3://{bucket}/sales/"
        with hint(table, columns=["amount"], filter="quantity < 25", admin=sidecar.admin_url) as scan:
            at_rest(sidecar, scan.id)
            assert engine(sidecar, bucket, "sales") == sales.answer(SEEDS), name
            report = scan.progress()
        assert report.row_groups == report.steps_started == 16, name
        assert report.consumed_bytes >= report.planned_bytes > 0, name


def test_a_wrong_hint_changes_no_answer(serve, minio, bucket):
    sales.upload(minio, bucket, SEEDS)
    sidecar = serve(minio.url, "--ram", "16MiB")
    with hint(
        f"s3://{bucket}/sales/", columns=["weight"], filter="amount > 5", admin=sidecar.admin_url
    ) as scan:
        at_rest(sidecar, scan.id)
        sales.upload(sidecar, bucket, range(4, 8))
        assert ENGINES["duckdb"](sidecar, bucket, "sales") == sales.answer(range(4, 8))
    assert sidecar.metric("prefetch_held_bytes") == 0


def test_a_delta_tables_location_means_its_live_files(serve, minio, relay, bucket, tmp_path):
    rows = pa.table({"day": [1, 2, 3], "v": [1, 2, 3]})
    write_deltalake(tmp_path, rows, partition_by=["day"])
    dead = {str(path.relative_to(tmp_path)) for path in tmp_path.glob("day=*/*")}
    write_deltalake(tmp_path, rows, partition_by=["day"], mode="overwrite")
    live = {str(path.relative_to(tmp_path)) for path in tmp_path.glob("day=[23]/*")} - dead
    minio.upload_folder(bucket, "t/", tmp_path)
    sidecar = serve(relay.url)
    with hint(f"s3://{bucket}/t", columns=["day", "v"], filter="day > 1", admin=sidecar.admin_url) as scan:
        report = at_rest(sidecar, scan.id)
    assert {seen.key[2:] for seen in relay.gets() if "day=" in seen.key} == live
    assert (report["files"], report["files_pruned"], report["unknown_columns"]) == (3, 1, [])


def test_an_iceberg_table_is_named_by_its_folder_or_its_metadata_file(serve, minio, relay, bucket, tmp_path):
    table = tables.write_iceberg(tmp_path, f"s3://{bucket}/t", 70)
    minio.upload_folder(bucket, "t/", tmp_path)
    sidecar = serve(relay.url)
    for part, location in enumerate((table.location(), table.metadata_location)):
        relay.clear()
        with hint(location, columns=["c3"], filter=f"part = {part}", admin=sidecar.admin_url) as scan:
            report = at_rest(sidecar, scan.id)
        fetched = {seen.key for seen in relay.gets() if seen.key.endswith(".parquet")}
        assert len(fetched) == report["files_planned"] == tables.COMMITS
        assert all(f"part={part}/" in key for key in fetched)
        assert (report["files"], report["unknown_columns"]) == (tables.COMMITS * tables.PARTITIONS, [])
