"""A hinted scan's map, as the status page shows it."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from outrider.prefetch.columns import bits
from outrider.prefetch.hints.course import Step
from outrider.prefetch.hints.hint import Target
from outrider.prefetch.report import MAX_COLUMNS


def chart(recent: Iterable[Step], targets: Sequence[Target]) -> dict[str, Any] | None:
    """The latest row groups, by the hinted columns of the latest file."""
    steps = [(step, step.plan) for step in recent if step.plan and step.plan.parquet]
    if not steps:
        return None
    latest = steps[-1][1]
    columns = [latest.paths[leaf] for leaf in islice(bits(latest.mask), MAX_COLUMNS)]
    rows = [
        {
            "key": targets[step.position[0]].name.key,
            "row_group": plan.numbers[step.position[1]],
            "cells": _fate(step) * len(columns),
        }
        for step, plan in sorted(steps, key=lambda pair: pair[0].position)
        if plan.paths is latest.paths
    ]
    return {"columns": columns, "rows": rows}


def _fate(step: Step) -> str:
    if step.read_at is not None:
        return "m" if step.missed else "c"
    return "w" if step.ticket.refunded else "p"
