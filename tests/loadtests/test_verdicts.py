"""A benchmark that could not report a loss would prove nothing."""

from xml.etree import ElementTree

from loadtests.scans.__main__ import arms_due
from loadtests.scans.arms import same
from loadtests.scans.chart import chart
from loadtests.scans.report import markdown


def run(workload, arm, seconds, size=100):
    figures = {"seconds": seconds, "bytes": size, "gets": 10, "requests": 10, "proxy_cpu": 0, "metrics": {}}
    return {"workload": workload, "arm": arm, **figures}


def rendered(*runs):
    about = {"bound": {"times": 1.1, "plus": 0}, "speedup": None, "tags": []}
    network = {"latency": 0.03, "bandwidth": 80e6, "p99": 0}
    workloads = {one["workload"]: about for one in runs}
    described = {"suite": "main", "serve": "", "machine": "", "versions": {}}
    return markdown({**described, "network": network, "workloads": workloads, "runs": runs})


def test_speeds_are_ratios_of_medians_and_their_mean_is_geometric():
    colds = [run("a", "cold", seconds) for seconds in (1, 50, 0.1)]
    text = rendered(run("a", "direct", 8), *colds, run("b", "direct", 2), run("b", "cold", 1))
    assert "| cold speed, mean of 2 workloads | at least 3.5 | 4.00 | met |" in text


def test_a_loss_and_an_excess_of_bytes_are_named():
    text = rendered(
        run("a", "direct", 8), run("a", "cold", 1), run("b", "direct", 1), run("b", "cold", 2, 111)
    )
    assert "| cold speed, worst | at least 0.95 | 0.50 | **missed** by b |" in text
    assert text.count("1.1x: pass") == text.count("1.1x: **fail**") == 1


def test_one_failed_round_fails_the_workload_and_the_mean():
    failure = {"workload": "b", "arm": "cold", "error": "wrong answer"}
    text = rendered(
        *(run(name, "direct", 8) for name in "ab"), *(run(name, "cold", 1) for name in "ab"), failure
    )
    assert "| b | 8.00 | fails | fails |" in text
    assert "| at least 3.5 | 8.00 | **failed**: b |" in text


def test_answers_may_differ_only_by_the_rounding_of_floats():
    assert same([["a", 1, 0.1 + 0.2]], [["a", 1, 0.3]])
    assert not same([[123141078.22]], [[123141078.23]])
    assert not same([[1], [2]], [[1]])


def test_arms_take_turns_and_a_warm_arm_follows_its_cold_arm():
    rounds = {"direct": 2, "warm": 2, "nginx": 1}
    assert arms_due([], rounds, 0, None) == ["direct", "cold", "warm", "nginx"]
    done = [run("a", arm, 9) for arm in ("direct", "cold", "warm", "nginx")]
    assert arms_due(done, rounds, 1, None) == ["cold", "warm", "direct"]
    assert arms_due(done, rounds, 1, 5) == ["cold", "warm"]


def test_the_chart_keeps_names_as_text():
    speeds = {"a <&> b": {"cold": 0.5, "ceiling": 9, "nginx": None, "rclone": None}}
    assert "a <&> b" in ElementTree.fromstring(chart(speeds, "")).itertext()
