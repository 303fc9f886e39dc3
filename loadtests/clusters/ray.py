"""Ray Data, with one node of one CPU for each worker, and a head that runs no tasks."""

import logging
import os
from pathlib import Path

from pyarrow.fs import S3FileSystem

from loadtests.harness.engines import KEY, REGION, SECRET
from loadtests.harness.processes import ROOT

_OBJECT_STORE = 300 << 20


class NodeFileSystem(S3FileSystem):
    """Ray sends the driver's file system to the workers. This one arrives with that node's own endpoint."""

    def __init__(self) -> None:
        endpoint = os.environ["AWS_ENDPOINT_URL_S3"]
        super().__init__(endpoint_override=endpoint, access_key=KEY, secret_key=SECRET, region=REGION)

    def __reduce__(self):
        return NodeFileSystem, ()


class Cluster:
    def __init__(self, driver: str, workers: list[str], folder: Path) -> None:
        os.environ |= {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which keeps every node on loopback
            "PYTHONPATH": str(ROOT),
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_MODE": "disabled",
        }
        import ray.cluster_utils
        import ray.data

        self.version = ray.__version__
        self._nodes = ray.cluster_utils.Cluster()
        for number, endpoint in enumerate([driver, *workers]):
            os.environ["AWS_ENDPOINT_URL_S3"] = endpoint
            head = {} if number else {"include_dashboard": False}
            self._nodes.add_node(num_cpus=min(number, 1), object_store_memory=_OBJECT_STORE, **head)
        os.environ["AWS_ENDPOINT_URL_S3"] = driver
        ray.init(self._nodes.address, log_to_driver=False, logging_level=logging.ERROR)
        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)

    def reset(self, variant: str) -> None:
        """Ray keeps nothing from one query to the next."""

    def sums(self, table) -> list:
        import ray.data

        columns = list(table.columns)
        data = ray.data.read_parquet(table.url, filesystem=NodeFileSystem()).select_columns(columns)
        parts = data.map_batches(_sums, batch_format="pyarrow", batch_size=None).take_all()
        return [sum(part[column] for part in parts) for column in columns]

    def close(self) -> None:
        import ray

        ray.shutdown()
        self._nodes.shutdown()


def _sums(batch):
    import pyarrow.compute as pc

    return {name: [pc.sum(batch[name]).as_py() or 0] for name in batch.column_names}
