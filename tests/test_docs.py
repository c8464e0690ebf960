import re
from pathlib import Path
from types import ModuleType

import pytest

import chimpbench
from chimpbench.formats.registry import READERS
from chimpbench.study.tables import Study
from tests.helpers.audio import generate_background_audio, write_audio

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("experiments/**/README.md")])


def find_examples(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            text = (target / "README.md" if target.is_dir() else target).read_text()
            headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_component_examples_are_those_of_the_example_package():
    plugin_directory = ROOT / "examples/plugin"
    for example in find_examples("python")[:-2]:
        assert example in (plugin_directory / "mylab.py").read_text()
    for example in find_examples("yaml"):
        comment, _, contents = example.partition("\n")
        assert (plugin_directory / comment.removeprefix("# ")).read_text() == contents


def test_a_backbone_can_be_added(audio_study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study").symlink_to(audio_study)
    exec(find_examples("python")[-2], {"__name__": __name__})
    assert set(Study.load(tmp_path / "predictions").recordings["status"]) == {"ok"}


def test_a_format_can_be_added(tmp_path, monkeypatch):
    reader = ModuleType("log")
    exec(find_examples("python")[-1], vars(reader))
    monkeypatch.setitem(READERS, "log", reader)
    write_audio(tmp_path / "in/a.wav", generate_background_audio(0, [], seconds=4))
    (tmp_path / "in/a.log").write_text("drumming from 1.5 to 3\n")
    chimpbench.import_annotations(annotations=tmp_path / "in", media=tmp_path / "in", out=tmp_path / "study")
    events = Study.load(tmp_path / "study").events
    assert events[["label", "start", "end"]].to_numpy().tolist() == [["drumming", 1.5, 3.0]]
