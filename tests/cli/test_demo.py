import re
import subprocess
import sys

from tests.support.environment import environment


def test_the_demo_scans_three_ways_with_no_account_and_leaves_nothing_behind(tmp_path):
    variables = {name: value for name, value in environment().items() if not name.startswith("AWS_")}
    # A setting meant for a real sidecar, which would refuse the demo's reads.
    variables |= {"OUTRIDER_ALLOW": "another-bucket", "TMPDIR": str(tmp_path), "COLUMNS": "100"}
    command = [sys.executable, "-m", "outrider", "demo"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)

    assert done.returncode == 0, done.stderr
    rows = re.findall(r"^(direct|cold|warm) .* [\d.]+ s +[\d.]+x +(\d+) +([\d.]+) ?(\w*)", done.stdout, re.M)
    fetched = {run: float(amount) for run, _, amount, _ in rows}
    assert list(fetched) == ["direct", "cold", "warm"]
    assert fetched["direct"] > 0 and fetched["cold"] > 0 and fetched["warm"] == 0
    for words in ("latency is simulated", "All three answers agree", "outrider serve"):
        assert words in done.stdout
    assert not list(tmp_path.iterdir())
