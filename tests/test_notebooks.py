import json
from pathlib import Path

import matplotlib as mpl
import pytest

from tests.helpers.audio import FAST_OVERRIDES

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
TINY = [
    "experiment=demo",
    *FAST_OVERRIDES,
    "model.visual.backbone=resnet10t",
    "model.visual.fps=4",
    "model.stride=0.5",
]


@pytest.fixture
def run(video_study, tmp_path, monkeypatch):
    """Run a notebook's code, with a tiny study and tiny models in place of its first cell's."""
    monkeypatch.chdir(tmp_path)
    mpl.use("agg")

    def run(name):
        cells = json.loads((NOTEBOOKS / f"{name}.ipynb").read_text())["cells"]
        first, *rest = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        names = {}
        exec(first, names)
        names |= {"STUDY": video_study, "SETTINGS": TINY, "BACKBONES": ["test_resnet", "test_efficientnet"]}
        for code in rest:
            exec(code, names)
        return names

    return run


def test_look_at_a_study(run):
    assert run("look-at-a-study")["by_year"].columns.tolist() == ["2004", "2008", "2012", "2013"]


@pytest.mark.slow
def test_ablate_modalities(run):
    verdicts = run("ablate-modalities")["differences"]["verdict"]
    assert (len(verdicts), verdicts.str.contains("one seed").any()) == (3, False)


@pytest.mark.slow
def test_compare_backbones(run):
    by_year = run("compare-backbones")["by_year"]
    assert (by_year.shape, by_year.notna().all(axis=None)) == ((2, 4), True)
