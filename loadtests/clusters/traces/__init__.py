"""Real workers' requests, as the store saw them, and the shapes of the tables that they read.

`ENGINE-TABLE[-VARIANT].json` has a list for each worker. A request is [milliseconds since the worker's
first, file, start, end, bytes sent], with a file given by its place in the table's keys; a HEAD has only the
first two. `table-NAME.json` has the columns, and each file's key, size, footer's start and chunks' edges.
"""

import json
from pathlib import Path
from typing import NamedTuple

from loadtests.harness.workload import BUCKET, Dataset
from loadtests.sidecar.replay import chunks
from outrider.demo.store import Traced
from outrider.formats.layout import Layout, Schema

FOLDER = Path(__file__).parent


class Trace(NamedTuple):
    """A read is (key, start, end), with an empty range for a HEAD."""

    sizes: dict[str, int]
    layouts: dict[str, Layout]
    workers: list[list[tuple[str, int, int]]]


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.json") if not path.name.startswith("table-"))


def load(name: str) -> Trace:
    recorded = json.loads((FOLDER / f"{name}.json").read_text())
    table = json.loads((FOLDER / f"table-{recorded['table']}.json").read_text())
    schema, files = Schema(tuple(table["columns"]), tuple(table["columns"])), table["files"]
    return Trace(
        {key: size for key, size, *_ in files},
        {key: chunks(schema, edges, footer) for key, _, footer, edges in files},
        [
            [(files[file][0], *(span[:2] or (0, 0))) for _, file, *span in reads]
            for reads in recorded["workers"]
            if reads
        ],
    )


def record(name: str, dataset: Dataset, workers: list[list[Traced]]) -> None:
    import pyarrow.parquet as pq

    paths = sorted(path for path in dataset.folder.rglob("*.parquet") if "_delta_log" not in path.parts)
    keys = [path.relative_to(dataset.folder.parent).as_posix() for path in paths]
    files = []
    for key, path in zip(keys, paths, strict=True):
        metadata, size = pq.read_metadata(path), path.stat().st_size
        chunks = [
            metadata.row_group(group).column(column)
            for group in range(metadata.num_row_groups)
            for column in range(metadata.num_columns)
        ]
        edges = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
        edges.append(edges[-1] + chunks[-1].total_compressed_size)
        files.append([key, size, size - 8 - metadata.serialized_size, edges])
    _write(f"table-{dataset.name}", {"columns": metadata.schema.names, "files": files})

    numbers = {f"{BUCKET}/{key}": number for number, key in enumerate(keys)}
    traces = []
    for trace in workers:
        reads = [request for request in trace if request.name in numbers]
        traces.append(
            [
                [round((read.began - reads[0].began) * 1000), numbers[read.name]]
                + ([read.start, read.end, read.sent] if read.method == "GET" else [])
                for read in reads
            ]
        )
    _write(name.replace(" ", "-"), {"table": dataset.name, "workers": traces})


def _write(name: str, document: dict) -> None:
    (FOLDER / f"{name}.json").write_text(json.dumps(document, separators=(",", ":")) + "\n")
