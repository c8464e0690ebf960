import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from chimpbench.study import tables
from chimpbench.study.tables import Study


def build_study(root: Path, label: str, is_reviewed: bool = True) -> Study:
    rows = pd.DataFrame({"file": [f"{label}.wav"], "start": [1.0], "end": [2.0], "label": [label]})
    return Study(root, rows[["file"]], rows, reviewed=rows if is_reviewed else None, info={"label": label})


def read_state(root: Path) -> tuple[str, str]:
    study = Study.load(root)
    return study.compute_fingerprint(), study.info["label"]


def copy_at_every_step(study: Study, monkeypatch, output_directory: Path) -> list[Path]:
    """Save `study`, copying its directory before each rename or deletion, as a kill there would leave it."""
    copies = []

    def wrap_operation(operation):
        def copy_then_run(*arguments, **keywords):
            copies.append(shutil.copytree(study.root, output_directory / f"killed-{len(copies)}"))
            return operation(*arguments, **keywords)

        return copy_then_run

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, wrap_operation(getattr(os, name)))
        study.save()
    return copies


@pytest.mark.parametrize("is_reviewed", [True, False])
def test_kill_at_any_step_leaves_the_old_or_the_new_study(tmp_path, monkeypatch, is_reviewed):
    root = tmp_path / "study"
    build_study(root, "hoot").save()
    old_state = read_state(root)
    new_study = build_study(root, "drum", is_reviewed)
    copies = copy_at_every_step(new_study, monkeypatch, tmp_path)
    assert {read_state(copy) for copy in copies} == {old_state, (new_study.compute_fingerprint(), "drum")}
    build_study(copies[0], "bark").save()
    assert [path.name for path in copies[0].glob(".*")] == [".update.lock"]


def test_table_edited_after_a_kill_is_backed_up(tmp_path, monkeypatch, capsys):
    build_study(tmp_path / "study", "hoot").save()
    copies = copy_at_every_step(build_study(tmp_path / "study", "drum"), monkeypatch, tmp_path)
    root = next(copy for copy in copies if (copy / ".update-committed").exists())
    (root / "events.csv").write_text("edited")
    assert Study.load(root).classes == ["drum"]
    assert [path.read_text() for path in root.glob("events.csv.edited-*")] == ["edited"]
    assert "edited after an interrupted update" in " ".join(capsys.readouterr().err.split())


def test_reader_restarts_if_the_study_is_updated_between_two_tables(tmp_path, monkeypatch):
    build_study(tmp_path, "hoot").save()
    pending_studies = [build_study(tmp_path, "drum")]
    read_table = tables.read_table

    def read_then_update(*arguments):
        csv_table = read_table(*arguments)
        while pending_studies:
            pending_studies.pop().save()
        return csv_table

    monkeypatch.setattr(tables, "read_table", read_then_update)
    study = Study.load(tmp_path)
    assert (study.files, study.classes, study.info["label"]) == (["drum.wav"], ["drum"], "drum")


def test_concurrent_saves_are_serialised(tmp_path):
    studies = [build_study(tmp_path, label) for label in ("hoot", "drum", "bark", "grunt")]
    with ThreadPoolExecutor(len(studies)) as executor:
        list(executor.map(Study.save, studies))
    assert Study.load(tmp_path).compute_fingerprint() in {study.compute_fingerprint() for study in studies}
