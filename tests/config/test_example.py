import re
import tomllib
from dataclasses import fields
from pathlib import Path

from outrider.config import Settings, load

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "config/outrider.toml").read_text()
NAMES = {setting.name for setting in fields(Settings)}


def test_the_example_shows_every_setting_with_its_true_default(tmp_path, monkeypatch):
    uncommented = re.sub(r"(?m)^#(?=\S)", "", EXAMPLE)
    assert tomllib.loads(uncommented).keys() == NAMES
    monkeypatch.chdir(tmp_path)
    for name in ("ca.pem", "cert.pem", "key.pem"):
        Path(name).touch()
    Path("all.toml").write_text(uncommented)
    settings = load(file=Path("all.toml"), environ={}, root=tmp_path)
    changed = {name for name in NAMES if getattr(settings, name) != getattr(Settings(), name)}
    assert changed == set(re.findall(r"(?m)^#\[*(\w+).* # example$", EXAMPLE))


def test_the_manual_lists_every_setting_with_its_true_default(tmp_path):
    rows = dict(re.findall(r"(?m)^\| `([a-z_]+)` \| (.*?) \|", (ROOT / "docs/configuration.md").read_text()))
    assert rows.keys() == NAMES
    stated = {name: default.strip("`") for name, default in rows.items() if default.startswith("`")}
    assert load(stated, environ={}, root=tmp_path) == Settings()
    assert not [name for name in NAMES - stated.keys() if getattr(Settings(), name)]
