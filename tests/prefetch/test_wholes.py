"""Small tables and row groups that are fetched whole."""

import pytest

from tests.prefetch.simulation import KiB, Simulation, layout, table

SHAPES = {"tiny": (1, 40 * KiB), "small": (2, 150 * KiB), "large": (20, 400 * KiB)}  # files, and each chunk


def lake(**options):
    files = {
        f"{name}/{n:02}": layout(chunk=chunk) for name, (count, chunk) in SHAPES.items() for n in range(count)
    }
    return Simulation(files, listed=False, **{"fetch_whole": True} | options)


def plan(run, *names):
    for name in names:
        run.list(f"{name}/")
        run.tail(f"{name}/00")
    run.misses = 0
    return run


def data_fetched(run, name):
    spans = (span for key, spans in run.prefetched.items() if key.startswith(name) for span in spans)
    return sum(end - start for start, end in spans if end - start > 16 * KiB)


def test_alone_only_a_tiny_table_comes_whole():
    run = plan(lake(), "tiny")
    assert run.table("ceg", ["tiny/00"]).misses == 0
    assert [data_fetched(plan(lake(), name), name) for name in ("small", "large")] == [0, 0]


@pytest.mark.parametrize("names", [("small", "large"), ("large", "small")])
def test_in_a_join_a_small_table_comes_whole_and_one_row_group_of_a_large_one(names):
    run = plan(lake(), *names)
    assert data_fetched(run, "large") == 8 * 400 * KiB
    run.table("ceg", ["small/00", "small/01"]).file("large/00", "bdfh", [0])
    assert run.misses == 0


def test_many_threads_on_their_first_column_get_one_row_group_whole():
    run = Simulation(table(20), fetch_whole=True)
    for key in run.keys[:4]:
        run.tail(key)
    for key in run.keys[:4]:
        run.group(key, 0, "a")
        run.now -= 0.03
    run.misses = 0
    run.group(run.keys[0], 0, "ceg")
    assert run.misses == 0


@pytest.mark.parametrize("why", ["setting", "link", "throttle", "near"])
def test_nothing_comes_whole_if_that_is_off_or_would_not_pay(why):
    run = lake(fetch_whole=why != "setting")
    pace = run.pace("b")
    if why == "link":
        pace.link.rate = 3e6
    elif why == "throttle":
        pace.throttle.refused(run.now)
    elif why == "near":
        pace.latency = 0.001
    assert data_fetched(plan(run, *SHAPES), "") == 0
