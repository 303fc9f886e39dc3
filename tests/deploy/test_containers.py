"""The image and Compose, as far as they can be run without a Docker engine."""

import contextlib
import functools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.deploy.manifests import ROOT, tool
from tests.support.environment import environment
from tests.support.processes import Process, free_ports, http_get
from tests.support.programs import program
from tests.support.waiting import wait_until

LINES = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
STEPS = [tuple(line.split(None, 1)) for line in LINES if line and not line.startswith("#")]
BUILD = STEPS[: [word for word, _ in STEPS].index("FROM", 1)]
FINAL = dict(STEPS[len(BUILD) :])


def run(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_image_s_install_steps_give_a_sidecar_that_passes_its_health_check(origin, tmp_path):
    source, installed, base = tmp_path / "src", tmp_path / "opt", tmp_path / "base"
    source.mkdir()
    run(["uv", "venv", "--seed", "--python", sys.executable, base])  # The base image's Python, with its pip.
    in_context = re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())
    env = environment(
        PYTHONPATH=None, PIP_COMPILE="false"
    )  # Bytecode is most of the time, and proves nothing.
    for word, rest in BUILD:
        if word == "COPY":
            *names, target = rest.split()
            assert set(names) <= set(in_context)
            (source / target).mkdir(exist_ok=True)
            for name in names:
                copy = (
                    functools.partial(shutil.copytree, dirs_exist_ok=True)
                    if (ROOT / name).is_dir()
                    else shutil.copy
                )
                copy(ROOT / name, source / target)
        elif word == "RUN":
            step = rest.replace("/opt/outrider", str(installed))
            run(step, shell=True, cwd=source, env=env | {"PATH": f"{base}/bin:{env['PATH']}"})
    shutil.rmtree(source)

    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", FINAL["USER"])
    s3, admin = (f"127.0.0.1:{port}" for port in free_ports(2))
    env |= {"OUTRIDER_UPSTREAM": origin.url, "OUTRIDER_LISTEN": s3, "OUTRIDER_ADMIN_LISTEN": admin}
    env["PATH"] = (
        FINAL["ENV"].removeprefix("PATH=").replace("/opt/outrider", str(installed)).removesuffix(":$PATH")
    )
    check = json.loads(FINAL["HEALTHCHECK"].partition("CMD")[2])
    with Process(
        json.loads(FINAL["ENTRYPOINT"]) + json.loads(FINAL["CMD"]), tmp_path / "log", env
    ) as sidecar:
        sidecar.wait_for(f"http://{admin}/readyz")
        run(check, env=env)
        assert sidecar.stop() == 0
    assert subprocess.run(check, env=env, capture_output=True).returncode == 1


def test_compose_s_services_run_with_their_own_commands_and_variables(tmp_path):
    services = json.loads(tool("docker-compose", "config", "--format=json", cwd=ROOT))["services"]
    ports = dict(zip(("9000", "7373", "7374", "9090"), free_ports(4), strict=True))
    for service in services.values():
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}
        assert all(Path(each["source"]).exists() for each in service["volumes"] if each["type"] == "bind")

    def on_loopback(text):
        return re.sub(
            rf"({'|'.join(services)}|0\.0\.0\.0):(\d+)", lambda at: f"127.0.0.1:{ports[at[2]]}", text
        )

    def start(name, *entrypoint, **extra):
        mounts = {each["target"]: tmp_path / Path(each["source"]).name for each in services[name]["volumes"]}

        def local(text):
            return re.sub(
                rf"(?:^|(?<==))({'|'.join(mounts)})", lambda at: str(mounts[at[1]]), on_loopback(text)
            )

        words = [*(services[name]["entrypoint"] or [None])[1:], *services[name]["command"]]
        given = {key: local(value) for key, value in services[name].get("environment", {}).items()}
        return stack.enter_context(
            Process(
                [*entrypoint, *map(local, words)], tmp_path / f"{name}.log", environment(**given, **extra)
            )
        )

    shutil.copytree(ROOT / "deploy/compose", tmp_path / "compose")
    scrape = tmp_path / "compose/prometheus.yml"
    scrape.write_text(on_loopback(scrape.read_text()))
    with contextlib.ExitStack() as stack:
        start("minio", program("minio"), HOME=str(tmp_path))
        seed = start("seed", sys.executable)
        prometheus = start("prometheus", program("prometheus"))
        start("outrider", sys.executable, "-m", "outrider").wait_for(
            on_loopback("http://outrider:7374/readyz")
        )
        assert seed.popen.wait() == 0, seed.log
        query = start("query", sys.executable)
        assert query.popen.wait() == 0, query.log
        first, second = re.findall(r"scan: (960000 rows, mean product 0\.2\d+)", query.log)
        assert first == second
        prometheus.wait_for(on_loopback("http://prometheus:9090/-/ready"))
        hits = on_loopback(
            'http://prometheus:9090/api/v1/query?query=outrider_requests_total{served="hit"}>0'
        )
        assert wait_until(lambda: json.loads(http_get(hits)[1])["data"]["result"])
