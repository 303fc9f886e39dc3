"""A scan as the status page shows it."""

from typing import Any

from outrider.prefetch.columns import bits
from outrider.prefetch.grid import Group
from outrider.prefetch.scan import Scan

MAX_ROWS, MAX_COLUMNS = 64, 128


def describe(scan: Scan) -> dict[str, Any]:
    window = scan.window
    accounts = window.tails, window.data
    return {
        "kind": "sequential" if scan.streaming else "parquet" if scan.groups.visited else "footers",
        "columns": scan.groups.columns.wanted_paths()[:MAX_COLUMNS],
        "window_bytes": window.size,
        "held_bytes": window.held,
        "fetched_bytes": sum(account.fetched for account in accounts),
        "consumed_bytes": sum(account.consumed for account in accounts),
        "wasted_bytes": sum(account.wasted for account in accounts),
        "map": _map(scan),
    }


def _map(scan: Scan) -> dict[str, Any]:
    """Recent and planned row groups by the columns of the latest file; of a wide one, those in use."""
    groups = scan.groups
    ahead = [group for group in groups.planner.cursors.upcoming() if group.cursor is not None]
    ahead = [*groups.planner.cursors.left, *ahead[: MAX_ROWS // 3]]
    rows = list(dict.fromkeys([*list(groups.visited)[len(ahead) - MAX_ROWS :], *ahead]))
    layouts = {row: layout for row in rows if (layout := row.file.layout)}
    if not layouts:
        return {"columns": [], "rows": []}
    schema = next(reversed(layouts.values())).schema
    rows = [row for row, layout in layouts.items() if layout.schema is schema]
    columns = list(range(len(schema.paths)))
    if len(columns) > MAX_COLUMNS:
        used = 0
        for row in rows:
            used |= row.asked | row.read
        columns = list(bits(used))[:MAX_COLUMNS]
    rows.sort(key=lambda row: (row.file.index, row.file.name, row.number))
    return {
        "columns": [schema.paths[column] for column in columns],
        "rows": [
            {
                "key": row.file.name.key,
                "row_group": row.number,
                "cells": "".join(_cell(row, 1 << column) for column in columns),
            }
            for row in rows
        ],
    }


def _cell(group: Group, bit: int) -> str:
    if group.read & bit:
        return "m" if group.missed & bit else "c"
    if group.asked & bit:
        return "w" if group.ticket is None or group.ticket.refunded else "p"
    return "."
