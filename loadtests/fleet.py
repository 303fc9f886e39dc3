"""A Dask cluster on loopback sums three columns: directly, then with a sidecar per worker, cold and warm.

    python -m loadtests.fleet [--workers 2] [--rounds 3] [--only tpch]

Each worker is a process that knows only AWS_ENDPOINT_URL_S3, as in a pod, and the driver has a sidecar too.
Every arm of every round gets a new cluster. Answers are checked against the same query on the local files.
"""

import argparse
import contextlib
import logging
import math
import os
import time
from collections import defaultdict
from statistics import median

from loadtests.datasets import SMALL, TPCH, WIDE
from loadtests.engines import KEY, REGION, SECRET
from loadtests.processes import Sidecar, wait_quiet
from loadtests.workload import BUCKET, DATA
from outrider.demo.store import Store

LINEITEM = ("/lineitem", ["l_partkey", "l_suppkey", "l_linenumber"])
WORKLOADS = {
    "tpch": (TPCH, *LINEITEM),
    "small": (SMALL, *LINEITEM),
    "wide": (WIDE, "", ["c7", "c60", "c113"]),
}
ARMS = ("direct", "cold", "warm")


def query(url, columns):
    import dask.dataframe as dd

    return dd.read_parquet(url, columns=columns).sum().sum().compute()


def _import_engine():
    import dask.dataframe
    import pyarrow.dataset  # noqa: F401
    import s3fs

    s3fs.S3FileSystem.clear_instance_cache()
    return dask.__version__


@contextlib.contextmanager
def cluster(driver_endpoint, worker_endpoints):
    from distributed import Client, Nanny, Scheduler, SpecCluster

    local = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = local | {"nthreads": 1, "silence_logs": logging.ERROR}
    workers = {
        number: {"cls": Nanny, "options": options | {"env": {"AWS_ENDPOINT_URL_S3": endpoint}}}
        for number, endpoint in enumerate(worker_endpoints)
    }
    os.environ["AWS_ENDPOINT_URL_S3"] = driver_endpoint
    scheduler = {"cls": Scheduler, "options": local}
    with SpecCluster(workers, scheduler, silence_logs=logging.ERROR) as fleet, Client(fleet) as client:
        client.wait_for_workers(len(workers))
        client.run(_import_engine)
        _import_engine()
        yield client


def measure(store, arm, sidecars, url, columns, expected):
    endpoints = [store.url if arm == "direct" else sidecar.url for sidecar in sidecars]
    with cluster(endpoints[0], endpoints[1:]):
        wait_quiet([os.getpid()])
        store.reset()
        began = time.perf_counter()
        answer = query(url, columns)
        seconds = time.perf_counter() - began
    if not math.isclose(answer, expected, rel_tol=1e-9):
        raise SystemExit(f"{url}, {arm}: the answer is {answer}, not {expected}")
    return {"seconds": seconds, "bytes": store.counts().bytes, "requests": store.counts().requests}


def one_round(store, workers, direct_first, *work):
    with contextlib.ExitStack() as stack:
        sidecars = [stack.enter_context(contextlib.closing(Sidecar(store.url))) for _ in range(1 + workers)]
        for sidecar in sidecars:
            sidecar.wait_ready()
        order = ARMS if direct_first else (*ARMS[1:], ARMS[0])
        runs = {arm: measure(store, arm, sidecars, *work) for arm in order}
        if not all(any(name.startswith("requests_total") for name in each.metrics()) for each in sidecars):
            raise SystemExit("a worker read nothing through its sidecar")
        return runs


def row(name, runs):
    def figure(arm, what):
        return median(run[what] for run in runs[arm])

    times = [figure(arm, "seconds") for arm in ARMS]
    ratios = [times[0] / times[1], times[0] / times[2]]
    ratios += [figure("cold", what) / figure("direct", what) for what in ("bytes", "requests")]
    return "| " + " | ".join([name, *(f"{value:.2f}" for value in times + ratios)]) + " |"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workers", type=int, default=2, choices=range(1, 33), metavar="1..32")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 21), metavar="1..20")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_DEFAULT_REGION=REGION)
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_EC2_METADATA_DISABLED="true")
    for name in arguments.only:
        WORKLOADS[name][0].obtain()

    print(
        f"Dask {_import_engine()}, {arguments.workers} workers, {os.cpu_count()} cores, "
        f"medians of {arguments.rounds}\n"
    )
    print(
        "| table | direct, s | cold, s | warm, s | cold speed | warm speed | origin bytes | origin requests |"
    )
    print("| --- " * 8 + "|")
    with Store(DATA) as store:
        for name in arguments.only:
            dataset, folder, columns = WORKLOADS[name]
            expected = query(f"{dataset.folder}{folder}", columns)
            work = (f"s3://{BUCKET}/{dataset.name}{folder}", columns, expected)
            runs = defaultdict(list)
            for number in range(arguments.rounds):
                for arm, run in one_round(store, arguments.workers, number % 2 == 0, *work).items():
                    runs[arm].append(run)
            print(row(name, runs), flush=True)


if __name__ == "__main__":
    main()
