"""Trino, with one process for each worker, and a coordinator that runs no scan. It is in TRINO_HOME."""

import os
from pathlib import Path

import pyarrow.parquet as pq

from loadtests.clusters.trino_writes import Trino, catalog
from loadtests.harness.engines import KEY, SECRET
from loadtests.harness.processes import free_port
from loadtests.harness.programs import Missing
from tests.support.endpoint import Endpoint
from tests.support.waiting import wait_until

_TYPES = {"double": "double", "int64": "bigint", "int32": "integer"}


class Cluster:
    def __init__(self, driver: str, workers: list[str], folder: Path) -> None:
        home = Path(os.environ.get("TRINO_HOME", ""))
        if not (home / "plugin" / "hive").is_dir():
            raise Missing("set TRINO_HOME to an unpacked trino-server, which holds lib/ and plugin/")
        self._nodes: list[Trino] = []
        self._declared: set[str] = set()
        port = free_port()
        for number, url in enumerate([driver, *workers]):
            store = Endpoint(url)
            store.access_key, store.secret_key = KEY, SECRET
            hive = catalog("hive", True, store, "") | {
                "hive.metastore.catalog.dir": f"file://{folder}/metastore",
                "fs.hadoop.enabled": "true",  # for the metastore's folder
            }
            role = {"discovery.uri": f"http://127.0.0.1:{port}"}
            if number:
                role["coordinator"] = "false"
            else:
                role |= {"http-server.http.port": port, "node-scheduler.include-coordinator": "false"}
            (own := folder / str(number)).mkdir()
            self._nodes.append(Trino(home, "java", own, {"hive": hive}, role))
        self._sql = self._nodes[0].sql
        for node in self._nodes:
            node.wait_ready()
        nodes = "SELECT count(*) FROM system.runtime.nodes"
        wait_until(lambda: self._sql(nodes) == [[len(self._nodes)]], timeout=120)
        self.version = self._sql("SELECT version()")[0][0]
        self._sql("CREATE SCHEMA hive.bench")

    def reset(self, variant: str) -> None:
        """At its defaults Trino keeps no listing and no footer."""

    def sums(self, table) -> list:
        name = f"hive.bench.{table.name}"
        if name not in self._declared:
            schema = pq.read_schema(next(iter(table.dataset.files())))
            columns = ", ".join(f"{each} {_TYPES[str(schema.field(each).type)]}" for each in table.columns)
            where = f"format = 'PARQUET', external_location = '{table.url}'"
            self._sql(f"CREATE TABLE {name} ({columns}) WITH ({where})")
            self._declared.add(name)
        return self._sql(f"SELECT {', '.join(f'sum({column})' for column in table.columns)} FROM {name}")[0]

    def close(self) -> None:
        for node in self._nodes:
            node.kill()
