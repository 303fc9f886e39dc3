"""The playground's table: `sample.py write ENDPOINT` makes it, and `sample.py query ENDPOINT` scans it."""

import sys
import time

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

TABLE = "sample/readings"
FILES, ROW_GROUPS, ROWS, COLUMNS = 12, 4, 20_000, 10


def write(store: fs.S3FileSystem) -> None:
    store.create_dir(TABLE)
    for number in range(FILES):
        columns = {
            f"sensor_{column}": pc.random(ROW_GROUPS * ROWS, initializer=number * COLUMNS + column)
            for column in range(COLUMNS)
        }
        path = f"{TABLE}/part-{number:02}.parquet"
        pq.write_table(pa.table(columns), path, filesystem=store, row_group_size=ROWS)
    print(f"wrote {FILES} files to s3://{TABLE}/")


def query(store: fs.S3FileSystem) -> None:
    for scan in ("first", "second"):
        started = time.monotonic()
        table = pq.read_table(TABLE, columns=["sensor_2", "sensor_7"], filesystem=store)
        mean = pc.mean(pc.multiply(table["sensor_2"], table["sensor_7"])).as_py()
        print(
            f"{scan} scan: {table.num_rows} rows, mean product {mean:.4f}, {time.monotonic() - started:.2f} s"
        )


if __name__ == "__main__":
    action, endpoint = sys.argv[1:]
    # The retries cover MinIO's start.
    patience = fs.AwsDefaultS3RetryStrategy(max_attempts=12)
    s3 = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True, retry_strategy=patience)
    {"write": write, "query": query}[action](s3)
