import pytest
from hypothesis import given
from hypothesis import strategies as st

from outrider.config import ConfigError, GiB, MiB, load, memory


def machine(root, membership, files):
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        path = root / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/", {"memory.max": 2 * GiB}, 2 * GiB),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/pod/app", {"pod/app/memory.max": "max", "pod/memory.max": GiB}, GiB),
        ("0::/pod/app", {"pod/app/memory.max": GiB, "pod/memory.max": 4 * GiB}, GiB),
        ("5:cpu:/x\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": GiB}, GiB),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 9223372036854771712}, None),
        ("0::/", {}, None),
    ],
)
def test_the_tightest_limit_is_found_under_either_cgroup_version(tmp_path, membership, files, limit):
    assert memory.cgroup_limit(machine(tmp_path, membership, files)) == limit


@pytest.mark.parametrize(("limit", "ram", "parser"), [(512, 234, 128), (1024, 512, 256), (8192, 4096, 512)])
def test_defaults_follow_the_limit(tmp_path, limit, ram, parser):
    settings = load(environ={}, root=machine(tmp_path, "0::/", {"memory.max": limit * MiB}))
    assert (settings.ram, settings.parser_memory) == (ram * MiB, parser * MiB)


@given(st.integers(282 * MiB, 1024 * GiB))
def test_the_defaults_always_fit(limit):
    ram, parser = memory.fit(limit, None, None, 0.5)
    assert ram > 0
    assert ram + 150 * MiB + parser <= limit


def test_a_limit_with_no_room_is_an_error_unless_ram_is_given(tmp_path):
    root = machine(tmp_path, "0::/", {"memory.max": 256 * MiB})
    with pytest.raises(ConfigError, match="raise it to at least 282 MiB"):
        load(environ={}, root=root)
    assert load({"ram": "32MiB"}, environ={}, root=root).ram == 32 * MiB
