"""`outrider status`: the status page, in a terminal."""

import json as jsonlib
from typing import Annotated, Any

from cyclopts import Parameter
from rich.console import Console
from rich.table import Table
from rich.text import Text

from outrider.cli.options import AdminFlags
from outrider.config import format_size
from outrider.words import printable

_FATES = {
    "p": ("prefetched", "cyan"),
    "c": ("consumed", "green"),
    "w": ("wasted", "yellow"),
    "m": ("missed", "magenta"),
    ".": ("untouched", "dim"),
}
_LABEL_WIDTH = 28


def status(
    *, json: Annotated[bool, Parameter(negative=())] = False, admin: AdminFlags = AdminFlags()
) -> None:
    """Show what a running sidecar holds, saves and prefetches.

    Parameters
    ----------
    json
        Print the admin port's answer, for scripts.
    """
    report = admin.client().call("GET", "/v1/status")
    if json:
        print(jsonlib.dumps(report, indent=2))
        return
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(_totals(report))
    for scan in report["scans"]:
        _print_scan(console, scan)
    if not report["scans"]:
        console.print("\nNo scan is running.")


def _percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.0%}"


def _tier(tier: dict[str, int]) -> str:
    return (
        f"{format_size(tier['used_bytes'])} of {format_size(tier['limit_bytes'])}"
        if tier["limit_bytes"]
        else "off"
    )


def _amounts(source: dict[str, Any], *names: str) -> str:
    return ", ".join(f"{format_size(source[f'{name}_bytes'])} {name}" for name in names)


def _totals(report: dict[str, Any]) -> Table:
    rate, origin, saved, prefetch = (report[part] for part in ("hit_rate", "origin", "saved", "prefetch"))
    coverage = (
        f"{_percent(prefetch['coverage'])} coverage; {_amounts(prefetch, 'fetched', 'consumed', 'wasted')}"
    )
    rows = {
        "Upstream": report["upstream"] + ("" if report["ready"] else " (not ready)"),
        "Requests": ", ".join(f"{count:,} {served}" for served, count in report["requests"].items()),
        "Hit rate": f"{_percent(rate['requests'])} of reads, {_percent(rate['bytes'])} of bytes",
        "Origin": (
            f"{origin['requests']:,} requests, {format_size(origin['bytes'])}, "
            f"{origin['retries']:,} retries, {origin['errors']:,} errors"
        ),
        "Saved": f"{saved['requests']:,} requests, {format_size(saved['bytes'])}",
        "Prefetch": coverage if prefetch["enabled"] else "off",
        "Memory": _tier(report["memory"]),
        "Disk": _tier(report["disk"]),
    }
    table = Table.grid(padding=(0, 2))
    for name, value in rows.items():
        table.add_row(Text(name, style="bold"), Text(value))
    for reason in prefetch.get("backoff", ()):
        table.add_row(Text("Holding back", style="bold"), Text(printable(reason)))
    return table


def _print_scan(console: Console, scan: dict[str, Any]) -> None:
    console.print(f"\n{printable(scan['table'])}", style="bold")
    console.print(printable(f"{scan['client'] or 'unknown client'}, {scan['kind']}"), end=": ")
    console.print(_amounts(scan, "fetched", "consumed", "wasted", "held", "window"))
    if scan["columns"]:
        how = "Given" if scan["kind"] in ("hint", "warm") else "Learned"
        console.print(f"{how} columns: {printable(', '.join(scan['columns']))}")
    chart = scan.get("map") or {}
    rows = chart.get("rows", [])[-max(console.width - _LABEL_WIDTH - 1, 1) :]
    if not rows:
        return
    for index, column in enumerate(chart["columns"]):
        cells = [row["cells"][index : index + 1] or "." for row in rows]
        if set(cells) != {"."}:
            label = f"{printable(column)[-_LABEL_WIDTH:]:>{_LABEL_WIDTH}} "
            console.print(Text.assemble(label, *((cell, _FATES[cell][1]) for cell in cells)))
    legend = ((f"  {cell} {name}", style) for cell, (name, style) in _FATES.items())
    console.print(Text.assemble(f"{len(rows)} row groups:", *legend))
