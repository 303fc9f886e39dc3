import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from outrider.formats import process
from outrider.formats.errors import Skipped
from tests.formats.samples import parquet, wide

RESTARTS = "outrider_parser_restarts_total"


def files(count):
    return [parquet({"a": range(rows)}) for rows in range(1, count + 1)]


async def pipelined(parser, datas):
    """Starts a call for each file while the process is stopped, so that none has been answered."""
    os.kill(parser.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, parser.pid, os.WSTOPPED)
    calls = [asyncio.create_task(parser.layout(data, len(data))) for data in datas]
    await asyncio.sleep(0)
    return calls


async def outcomes(calls):
    results = await asyncio.gather(*calls, return_exceptions=True)
    return [result.reason if isinstance(result, Skipped) else sum(result.rows) for result in results]


async def test_a_dead_parser_costs_one_file(parser, metrics):
    calls = await pipelined(parser, files(5))
    os.kill(parser.pid, signal.SIGKILL)
    assert await outcomes(calls) == ["crashed", 2, 3, 4, 5]
    assert metrics.value(RESTARTS) == 1


async def test_a_stuck_parser_costs_one_file(start_parser):
    parser = await start_parser(deadline=2.0)
    stuck = parser.pid
    assert await outcomes(await pipelined(parser, files(3))) == ["deadline", 2, 3]
    with pytest.raises(ProcessLookupError):
        os.kill(stuck, 0)


async def test_a_footer_past_the_memory_cap_costs_one_file(start_parser):
    parser = await start_parser(parser_memory=96 << 20)
    one, two = files(2)
    first, large, last = await outcomes([parser.layout(data, len(data)) for data in (one, wide(), two)])
    assert (first, last) == (1, 2) and large in ("memory", "crashed")


async def test_a_cancelled_call_leaves_the_others_their_own_answers(parser):
    calls = await pipelined(parser, files(4))
    calls.pop(1).cancel()
    os.kill(parser.pid, signal.SIGCONT)
    assert await outcomes(calls) == [1, 3, 4]


async def test_the_queue_is_bounded(parser, monkeypatch):
    monkeypatch.setattr(process, "MAX_CALLS", 2)
    calls = await pipelined(parser, files(3))
    os.kill(parser.pid, signal.SIGCONT)
    assert await outcomes(calls) == [1, 2, "busy"]


async def test_closing_ends_the_process_and_its_calls(parser):
    pid = parser.pid
    calls = await pipelined(parser, files(2))
    await parser.close()
    assert await outcomes([*calls, parser.layout(files(1)[0], 1000)]) == ["unavailable"] * 3
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_parser_that_cannot_start_skips_files(start_parser, monkeypatch, tmp_path):
    (tmp_path / "pyarrow.py").write_text("raise SystemExit(1)")
    monkeypatch.syspath_prepend(tmp_path)
    parser = await start_parser()
    assert await outcomes([parser.layout(files(1)[0], 1000)]) == ["unavailable"]


async def test_the_parser_gets_no_credentials(start_parser, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    monkeypatch.setenv("OUTRIDER_ADMIN_TOKEN", "dummy-secret")
    parser = await start_parser()
    environment = Path(f"/proc/{parser.pid}/environ").read_bytes()
    assert b"PYTHONPATH=" in environment and b"dummy-secret" not in environment


def test_the_parser_exits_when_its_parent_is_killed():
    script = """
import asyncio, os, signal, sys
from outrider.config import Settings
from outrider.formats.parser import Parser
from outrider.metrics import Metrics
async def main():
    parser = Parser(Settings(), Metrics())
    await parser.start()
    await parser.ready()
    print(parser.pid is not None, "pyarrow" in sys.modules, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(main())
"""
    # The parser shares this standard error, so the pipe closes only when it has exited too.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr) == ("True False\n", "")


def test_the_parser_imports_only_formats_and_ranges():
    script = "import sys, outrider.formats.child as child; child._jobs(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    others = {name for name in modules if name.startswith("outrider.") and ".formats" not in name}
    assert others == {"outrider.s3", "outrider.s3.ranges"}
