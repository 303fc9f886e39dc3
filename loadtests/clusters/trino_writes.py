"""Check that Trino writes and reads Parquet through Outrider.

    python -m loadtests.clusters.trino_writes TRINO_HOME

It starts MinIO, a sidecar that verifies signatures, and a one-node Trino, all on loopback. Each connector
writes a table through the sidecar. Its scans, cold and warm, must agree with a scan straight from MinIO
and with the generator that the rows came from. The properties are those of Trino 434.
"""

import argparse
import contextlib
import json
import signal
import sys
import tempfile
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from tests.support.endpoint import Endpoint
from tests.support.environment import REGION, scrub
from tests.support.minio import Minio
from tests.support.processes import Process, free_port
from tests.support.sidecar import RunningSidecar
from tests.support.waiting import wait_until

SOURCE = 'tpch."sf0.1".lineitem'
SCAN = "SELECT count(*), sum(partkey), max(shipdate) FROM {table} WHERE quantity < 24 AND {rows}"
# Name: the connector, and whether it uses Trino's native S3 client (AWS SDK 2) or Hadoop's (SDK 1).
CATALOGS = {"hive": ("hive", True), "hive_hadoop": ("hive", False), "iceberg": ("iceberg", True)}


class Failed(Exception):
    pass


def catalog(connector: str, native: bool, s3: Endpoint, bucket: str) -> dict[str, str]:
    client = {
        "endpoint": s3.url,
        "region": REGION,
        "path-style-access": "true",
        "aws-access-key": s3.access_key,
        "aws-secret-key": s3.secret_key,
        "streaming.part-size": "5MB",
    }
    properties = {"connector.name": connector, "hive.metastore.catalog.dir": f"s3://{bucket}/tables"}
    properties |= {f"{'s3' if native else 'hive.s3'}.{name}": value for name, value in client.items()}
    if native:
        properties |= {"fs.native-s3.enabled": "true", "fs.hadoop.enabled": "false"}
    if connector == "iceberg":
        return properties | {"iceberg.catalog.type": "TESTING_FILE_METASTORE"}
    return properties | {"hive.metastore": "file", "hive.allow-drop-table": "true"}


class Trino(Process):
    """One node. `role` holds the properties that make it part of a larger cluster."""

    def __init__(
        self, home: Path, java: str, folder: Path, catalogs: dict[str, dict[str, str]], role: Mapping = {}
    ):
        port = role.get("http-server.http.port") or free_port()
        self.url = f"http://127.0.0.1:{port}"
        for name in ("catalog", "plugin"):
            (folder / name).mkdir()
        for connector in {properties["connector.name"] for properties in catalogs.values()}:
            (folder / "plugin" / connector).symlink_to(home / "plugin" / connector)
        files = {f"catalog/{name}": properties for name, properties in catalogs.items()}
        files["config"] = {
            "node.environment": "check",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
            "http-server.http.port": port,
            "http-server.log.enabled": "false",
            "discovery.uri": self.url,
            "plugin.dir": folder / "plugin",
            "catalog.config-dir": folder / "catalog",
            **role,
        }
        for name, properties in files.items():
            (folder / f"{name}.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        jvm = ["-Xmx2G", "-XX:+UseG1GC", "-Djdk.attach.allowAttachSelf=true"]
        program = [
            f"-Dconfig={folder}/config.properties",
            "-cp",
            home / "lib/*",
            "io.trino.server.TrinoServer",
        ]
        super().__init__([java, *jvm, *program], folder / "trino.log")

    def wait_ready(self) -> None:
        wait_until(lambda: "SERVER STARTED" in self.log or self.popen.poll() is not None, timeout=300)
        if self.popen.poll() is not None:
            raise Failed(f"Trino did not start:\n{self.log[-4000:]}")

    def sql(self, statement: str) -> list[list]:
        rows = []
        request = urllib.request.Request(
            f"{self.url}/v1/statement", statement.encode(), {"X-Trino-User": "check"}
        )
        while request:
            with urllib.request.urlopen(request, timeout=300) as response:
                page = json.load(response)
            if "error" in page:
                raise Failed(f"{statement}: {json.dumps(page['error'])[:4000]}")
            rows += page.get("data", [])
            request = page.get("nextUri")
        return rows


def check(trino: Trino, sidecar: RunningSidecar, name: str) -> str:
    table = f"{name}.sales.lineitem"

    def scan(label: str, rows: str) -> float:
        """Returns the bytes that the sidecar fetched for it. `rows` selects what the table should hold."""
        before = sidecar.metric("origin_bytes_total")
        answer = trino.sql(SCAN.format(table=table, rows="true"))
        fetched = sidecar.metric("origin_bytes_total") - before
        direct = trino.sql(SCAN.format(table=f"direct_{table}", rows="true"))
        expected = trino.sql(SCAN.format(table=SOURCE, rows=rows))
        if not answer == direct == expected:
            raise Failed(
                f"{name}, {label}: {answer} through the sidecar, {direct} direct, {expected} expected"
            )
        return fetched / 1e6

    trino.sql(f"CREATE SCHEMA {name}.sales")
    trino.sql(
        f"CREATE TABLE {table} WITH (format = 'PARQUET') AS SELECT * FROM {SOURCE} WHERE linenumber < 5"
    )
    cold, warm = scan("cold", "linenumber < 5"), scan("warm", "linenumber < 5")
    trino.sql(f"INSERT INTO {table} SELECT * FROM {SOURCE} WHERE linenumber >= 5")
    scan("after an insert", "true")
    trino.sql(f"DROP TABLE {table}")
    trino.sql(
        f"CREATE TABLE {table} WITH (format = 'PARQUET') AS SELECT * FROM {SOURCE} WHERE linenumber = 7"
    )
    scan("after a drop and a new table of the same name", "linenumber = 7")
    return f"{name}: all answers agree; fetched {cold:.2f} MB cold and {warm:.2f} MB warm"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtests.clusters.trino_writes", description=__doc__)
    parser.add_argument("home", type=Path, help="an unpacked trino-server, which holds lib/ and plugin/")
    parser.add_argument("--java", default="java", help="the Java that this Trino needs")
    parser.add_argument("--only", choices=CATALOGS, action="append", help="check just this catalog")
    options = parser.parse_args()
    if not (options.home / "plugin" / "tpch").is_dir():
        parser.error(f"{options.home} has no plugin/tpch, so it is not a Trino server")
    names = options.only or list(CATALOGS)
    scrub()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outrider-trino-")))
        minio = stack.enter_context(Minio(folder))
        keys = {"OUTRIDER_CLIENT_KEYS": f"{minio.access_key}:{minio.secret_key}"}
        sidecar = stack.enter_context(RunningSidecar(folder, minio.url, env=keys))
        catalogs = {"tpch": {"connector.name": "tpch"}}
        for name in names:
            bucket = minio.make_bucket()
            catalogs[name] = catalog(*CATALOGS[name], sidecar, bucket)
            catalogs[f"direct_{name}"] = catalog(*CATALOGS[name], minio, bucket)
        trino = stack.enter_context(Trino(options.home.resolve(), options.java, folder, catalogs))
        try:
            trino.wait_ready()
            print("Trino", trino.sql("SELECT version()")[0][0], flush=True)
            for name in names:
                print(check(trino, sidecar, name), flush=True)
        except Failed as failure:
            sys.exit(f"{failure}\n{sidecar.process.log}")
        for served in ("hit", "miss", "forwarded", "refused"):
            print(f"requests {served}: {sidecar.metric('requests_total', served=served):.0f}")


if __name__ == "__main__":
    main()
