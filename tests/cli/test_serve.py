import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from outrider.cli import COMMANDS
from tests.cli.scanning import outrider
from tests.support.environment import SECRET_KEY
from tests.support.waiting import PATIENCE, wait_until


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_open_requests_finish(serve, origin, number):
    origin.put("lake", "key", b"bytes")
    sidecar, gate = serve(origin.url, "--origin-timeout", "5m"), origin.hold()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(sidecar.get, "lake", "key")
        gate.wait()
        sidecar.process.popen.send_signal(number)
        wait_until(lambda: "draining" in sidecar.process.log)
        gate.open()
        assert reply.result().body == b"bytes"
    assert sidecar.process.popen.wait(PATIENCE) == 0


def test_a_second_signal_does_not_wait(serve, origin):
    sidecar, gate = serve(origin.url, "--drain-timeout", "5m", "--origin-timeout", "5m"), origin.hold()
    waiting = sidecar.begin("GET", "/lake/key")
    gate.wait()
    sidecar.process.popen.terminate()
    wait_until(lambda: "draining" in sidecar.process.log)
    assert sidecar.process.stop() == 128 + signal.SIGTERM
    waiting.close()


def test_a_healthy_run_logs_its_start_and_stop_as_json(serve, origin):
    origin.put("lake", "key", b"bytes")
    sidecar = serve(origin.url)
    sidecar.get("lake", "key").ok()
    sidecar.process.stop()
    lines = [json.loads(line) for line in sidecar.process.log.splitlines()]
    assert [line["event"] for line in lines] == ["serving", "draining", "stopped"]
    assert lines[0]["endpoint"] == sidecar.url


@pytest.mark.parametrize("style", ["json", "text"])
def test_the_fullest_log_holds_no_secret_and_no_forged_line(serve, origin, style):
    flags = ["--access-log", "--log-level=debug", f"--log-format={style}", "--admin-token=sesame"]
    sidecar = serve(origin.url, *flags, env={"AWS_SESSION_TOKEN": "session-token"})
    sidecar.get("lake", "needle\nforged\x1b[2J")
    sidecar.process.stop()
    assert "needle" in sidecar.process.log
    for unwanted in (SECRET_KEY, "session-token", "sesame", "\nforged", "\x1b"):
        assert unwanted not in sidecar.process.log


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--ram", "5"], 1, "--ram: '5' is too small"),
        (["--rma", "5"], 2, "--rma"),
        (["--listen", "0.0.0.0:0"], 1, "--trust-network"),
        (["--listen", "{taken}"], 1, "in use"),
        (["--admin-listen", "{taken}"], 1, "in use"),
    ],
)
def test_a_mistake_is_one_line(origin, flags, status, message):
    ports = {"OUTRIDER_LISTEN": "127.0.0.1:0", "OUTRIDER_ADMIN_LISTEN": "127.0.0.1:0"}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [flag.format(taken=f"127.0.0.1:{taken.getsockname()[1]}") for flag in flags]
        result = outrider("serve", "--upstream", origin.url, *flags, **ports)
    assert result.returncode == status
    [line] = result.stderr.splitlines()
    assert line.startswith("outrider: ") and message in line


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    result = outrider(command, "--help")
    assert result.returncode == 0, result.stderr
    assert f"outrider {command}" in result.stdout


def test_an_unknown_command_suggests_a_known_one():
    result = outrider("server")
    assert result.returncode == 2
    assert '"serve"' in result.stderr


@pytest.mark.parametrize(
    ("modules", "heavy"),
    [
        ("outrider", "outrider.config asyncio"),
        ("outrider.cli, outrider.launch", "aiohttp botocore rich"),
        ("outrider.cli.serve, outrider.app", "pyarrow numpy"),
    ],
)
def test_imports_stay_light(modules, heavy):
    code = f"import sys, {modules}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(heavy.split()) & set(imported)


def test_a_variable_that_is_no_setting_is_named_and_does_not_stop_the_start(serve, origin):
    sidecar = serve(origin.url, env={"OUTRIDER_VERSION": "1", "OUTRIDER_RAMM": "1GiB"})
    assert "OUTRIDER_VERSION: unknown setting" in sidecar.process.log
    assert "OUTRIDER_RAMM: unknown setting; did you mean ram?" in sidecar.process.log
