"""One query in each engine, at its default settings apart from the endpoint. Nothing is kept between calls.

Each returns (rows, sum of amount) over the rows of a folder whose `quantity` is under 25.
"""

from importlib.resources import files

import datafusion
import duckdb
import pandas as pd
import polars as pl
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs
from datafusion.object_store import AmazonS3

from tests.support.endpoint import Endpoint
from tests.support.environment import REGION


def duckdb_at(s3: Endpoint) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    extension = next(files("duckdb_extension_httpfs").rglob("httpfs.duckdb_extension"))
    connection.load_extension(str(extension))
    connection.execute(
        f"CREATE SECRET (TYPE s3, KEY_ID '{s3.access_key}', SECRET '{s3.secret_key}', REGION '{REGION}', "
        f"ENDPOINT '{s3.address}', URL_STYLE 'path', USE_SSL false)"
    )
    return connection


def arrow_at(s3: Endpoint) -> pyarrow.fs.S3FileSystem:
    return pyarrow.fs.S3FileSystem(
        endpoint_override=s3.url, access_key=s3.access_key, secret_key=s3.secret_key, region=REGION
    )


def object_store_options(s3: Endpoint) -> dict[str, str]:
    return {
        "aws_endpoint_url": s3.url,
        "aws_allow_http": "true",
        "aws_region": REGION,
        "aws_access_key_id": s3.access_key,
        "aws_secret_access_key": s3.secret_key,
    }


def s3fs_options(s3: Endpoint) -> dict[str, object]:
    return {
        "endpoint_url": s3.url,
        "key": s3.access_key,
        "secret": s3.secret_key,
        "skip_instance_cache": True,
    }


def with_duckdb(s3: Endpoint, bucket: str, folder: str) -> tuple[int, int]:
    with duckdb_at(s3) as connection:
        table = f"'s3://{bucket}/{folder}/*.parquet'"
        return connection.sql(f"SELECT count(*), sum(amount) FROM {table} WHERE quantity < 25").fetchone()


def with_polars(s3: Endpoint, bucket: str, folder: str) -> tuple[int, int]:
    table = pl.scan_parquet(f"s3://{bucket}/{folder}/*.parquet", storage_options=object_store_options(s3))
    return table.filter(pl.col("quantity") < 25).select(pl.len(), pl.col("amount").sum()).collect().row(0)


def with_datafusion(s3: Endpoint, bucket: str, folder: str) -> tuple[int, int]:
    context = datafusion.SessionContext()
    store = AmazonS3(bucket, REGION, s3.access_key, s3.secret_key, endpoint=s3.url, allow_http=True)
    context.register_object_store("s3://", store, bucket)
    context.register_parquet("sales", f"s3://{bucket}/{folder}/")
    [row] = context.sql("SELECT count(*), sum(amount) FROM sales WHERE quantity < 25").to_pylist()
    return tuple(row.values())


def with_pyarrow(s3: Endpoint, bucket: str, folder: str) -> tuple[int, int]:
    dataset = ds.dataset(f"{bucket}/{folder}", filesystem=arrow_at(s3))
    table = dataset.to_table(columns=["amount"], filter=pc.field("quantity") < 25)
    return len(table), pc.sum(table["amount"]).as_py()


def with_pandas(s3: Endpoint, bucket: str, folder: str) -> tuple[int, int]:
    url = f"s3://{bucket}/{folder}/"
    frame = pd.read_parquet(url, columns=["quantity", "amount"], storage_options=s3fs_options(s3))
    amounts = frame.amount[frame.quantity < 25]
    return len(amounts), int(amounts.sum())


ENGINES = {
    "duckdb": with_duckdb,
    "polars": with_polars,
    "datafusion": with_datafusion,
    "pyarrow": with_pyarrow,
    "pandas": with_pandas,
}
