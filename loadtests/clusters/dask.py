"""Dask, with one single-threaded process for each worker. Each knows only AWS_ENDPOINT_URL_S3."""

import logging
import os
from pathlib import Path


def _forget() -> None:
    import dask.dataframe.dask_expr.io.parquet as reader
    import s3fs

    s3fs.S3FileSystem.clear_instance_cache()
    reader._cached_plan.clear()
    reader._STATS_CACHE.clear()


class Cluster:
    def __init__(self, driver: str, workers: list[str], folder: Path) -> None:
        import dask
        from distributed import Client, Nanny, Scheduler, SpecCluster

        self.version = dask.__version__
        local = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        options = local | {"nthreads": 1, "silence_logs": logging.ERROR, "local_directory": str(folder)}
        nannies = {
            number: {"cls": Nanny, "options": options | {"env": {"AWS_ENDPOINT_URL_S3": endpoint}}}
            for number, endpoint in enumerate(workers)
        }
        self._fleet = SpecCluster(nannies, {"cls": Scheduler, "options": local}, silence_logs=logging.ERROR)
        self._client = Client(self._fleet)
        self._client.wait_for_workers(len(workers))
        os.environ["AWS_ENDPOINT_URL_S3"] = driver

    def reset(self, variant: str) -> None:
        self._client.run(_forget)
        _forget()

    def sums(self, table) -> list:
        import dask.dataframe as dd

        return dd.read_parquet(table.url, columns=list(table.columns)).sum().compute().tolist()

    def close(self) -> None:
        self._client.close()
        self._fleet.close()
