"""The commands that need no model reject an invalid value before they read or write anything."""

import re

import pytest

import chimpbench
from chimpbench.errors import InputError

INPUT_KEYS = {
    "analyze": "input",
    "check": "data.root",
    "compose": "data.root",
    "import_annotations": "annotations",
    "render": "input",
    "track": "input",
}


@pytest.mark.parametrize(
    ("command", "override", "reason"),
    [
        ("analyze", "bandwidth=0", "0.05"),
        ("analyze", "effort=[a,b]", "one behaviour's name"),
        ("analyze", "beats.rise=2", "or equal to 1"),
        ("analyze", "beats.channel=0", "mix"),
        ("check", "all=maybe", "bool"),
        ("compose", "pictures=0", "or equal to 1"),
        ("compose", "scale=[0.9,0.5]", "[minimum,maximum]"),
        ("compose", "least_visible=1.5", "or equal to 1"),
        ("compose", "split.shares=[0.5,0.5]", "add up to 1"),
        ("import_annotations", "format=excel", "raven"),
        ("import_annotations", "size=1920", "1920x1080"),
        ("import_annotations", "fps=0", "greater"),
        ("import_annotations", "encoding=klingon", "windows-1252"),
        ("import_annotations", "timezone=Bossou", "Africa/Conakry"),
        ("import_annotations", "media=missing", "no such file or directory"),
        ("import_annotations", "missing_media=ignore", "skip"),
        ("render", "width=10", "64"),
        ("track", "appearance.size=8", "32"),
        ("track", "fill=1", "bool"),
    ],
)
def test_error_names_the_key_and_the_allowed_values(tmp_path, monkeypatch, command, override, reason):
    monkeypatch.chdir(tmp_path)
    key = override.partition("=")[0]
    with pytest.raises(InputError, match=f"^{re.escape(key)}=.*{re.escape(reason)}"):
        getattr(chimpbench, command)(override, {INPUT_KEYS[command]: tmp_path})
    assert not list(tmp_path.iterdir())
