"""Output directories: users' edits and run records, across reruns, kills and corruption."""

import errno
import json
import os
from pathlib import Path

import pytest

from chimpbench.errors import InputError
from chimpbench.files import compute_content_digest, write_text
from chimpbench.runs.run_directory import DirectoryLockedError, RunDirectory, resolve_output_directory

TABLE_NAMES = ("events.csv", "reviewed.csv", "recordings.csv")
LARGE_TABLE = "file,label\n" + "a.wav,hoot\n" * 800_000
UNSAMPLED_OFFSET = 200_000
CORRUPT_CONTENTS = [b"", b'{"format_version": 1, "comm', b"\xff\x00\xfe" * 9, b"[]"]


def make_run_directory(directory, threshold=0.5, **arguments):
    return RunDirectory(directory, "predict", {"threshold": threshold}, **arguments)


def write_tables(directory, text, **arguments):
    with make_run_directory(directory, **arguments).write_results() as staging_directory:
        for name in TABLE_NAMES:
            write_text(staging_directory / name, text)


def overwrite_unsampled_byte(path):
    """Change one byte that `compute_content_digest` does not read."""
    sampled_digest = compute_content_digest(path)
    with path.open("r+b") as file:
        file.seek(UNSAMPLED_OFFSET)
        file.write(b"X")
    assert compute_content_digest(path) == sampled_digest


def write_released_record(directory, tables):
    """Write `run.json` as the first release did: sampled digests, and no backup."""
    record = {"format_version": 1, "command": "predict", "identity": {"threshold": 0.5}, "status": "finished"}
    (directory / "run.json").write_text(json.dumps(record | {"tables": tables}))


def run_until_rename(monkeypatch, rename_index, directory, text):
    """Rerun, and stop before the rename with this index. Return whether the run got that far."""
    renamed_paths = []
    replace = Path.replace

    def replace_or_interrupt(path, target):
        if len(renamed_paths) == rename_index:
            raise KeyboardInterrupt
        renamed_paths.append(path)
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_interrupt)
        try:
            write_tables(directory, text)
        except KeyboardInterrupt:
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("is_rerun", [False, True])
def test_an_edit_is_protected_after_a_kill_at_any_rename(tmp_path, monkeypatch, is_rerun):
    for rename_index in range(100):
        directory = tmp_path / str(rename_index)
        if is_rerun:
            write_tables(directory, "first")
        if not run_until_rename(monkeypatch, rename_index, directory, "second"):
            break
        run_until_rename(monkeypatch, rename_index, directory, "third")
        for path in directory.glob("*.csv"):
            original = path.read_text()
            path.write_text("edited")
            with pytest.raises(InputError, match=f"{path.name} was edited"):
                write_tables(directory, "fourth")
            assert path.read_text() == "edited"
            path.write_text(original)
        write_tables(directory, "fourth")
        assert {path.read_text() for path in directory.rglob("*.csv")} == {"fourth"}
    assert len(TABLE_NAMES) < rename_index < 99


def test_an_edit_during_a_run_is_protected(tmp_path):
    write_tables(tmp_path, "first")

    def edit_table_during_run():
        with make_run_directory(tmp_path).write_results() as staging_directory:
            write_text(staging_directory / "events.csv", "second")
            (tmp_path / "events.csv").write_text("edited")

    with pytest.raises(InputError, match="was edited"):
        edit_table_during_run()
    assert (tmp_path / "events.csv").read_text() == "edited"


def test_a_same_length_edit_in_a_large_table_is_detected(tmp_path):
    write_tables(tmp_path, LARGE_TABLE)
    overwrite_unsampled_byte(tmp_path / "events.csv")
    with pytest.raises(InputError, match=r"events\.csv was edited"):
        write_tables(tmp_path, LARGE_TABLE)


def test_unrelated_and_empty_tables_do_not_block_a_rerun(tmp_path):
    write_tables(tmp_path, "first")
    for text in ("notes", "more notes"):
        (tmp_path / "notes.csv").write_text(text)
        (tmp_path / "events.csv").write_text("")
        write_tables(tmp_path, "second")
    assert (tmp_path / "notes.csv").read_text() == "more notes"
    assert (tmp_path / "events.csv").read_text() == "second"


def test_sampled_digests_of_a_released_record_still_verify(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("first")
    write_released_record(tmp_path, {path.name: compute_content_digest(path)})
    path.write_text("First")
    with pytest.raises(InputError, match="was edited"):
        write_tables(tmp_path, "second")
    path.write_text("first")
    write_tables(tmp_path, "second")
    assert {path.read_text() for path in tmp_path.rglob("*.csv")} == {"second"}


@pytest.mark.parametrize("was_interrupted", [False, True])
def test_a_table_that_a_released_record_cannot_verify_is_backed_up(tmp_path, was_interrupted):
    paths = [tmp_path / name for name in TABLE_NAMES]
    for path in paths:
        write_text(path, LARGE_TABLE)
    write_released_record(
        tmp_path, {} if was_interrupted else {p.name: compute_content_digest(p) for p in paths}
    )
    overwrite_unsampled_byte(paths[0])
    edited = paths[0].read_bytes()
    write_tables(tmp_path, LARGE_TABLE)
    assert [path.read_bytes() == edited for path in (tmp_path / "backups").iterdir()] == [True]


def test_a_checkpoint_change_outside_the_sampled_blocks_is_detected(tmp_path):
    checkpoint = tmp_path / "best.ckpt"
    checkpoint.write_text(LARGE_TABLE)
    model_files = {"checkpoint": [checkpoint]}
    write_tables(tmp_path / "out", "first", model_files=model_files)
    os.utime(checkpoint, (0, 0))
    write_tables(tmp_path / "out", "second", model_files=model_files)
    overwrite_unsampled_byte(checkpoint)
    with pytest.raises(InputError, match="the checkpoint has changed"):
        write_tables(tmp_path / "out", "third", model_files=model_files)


@pytest.mark.parametrize("contents", CORRUPT_CONTENTS)
def test_a_corrupt_record_is_restored_with_its_protection(tmp_path, contents):
    write_tables(tmp_path, "first")
    (tmp_path / "run.json").write_bytes(contents)
    with pytest.raises(InputError, match=r"threshold was 0\.5, not 0\.9"):
        write_tables(tmp_path, "second", threshold=0.9)
    (tmp_path / "events.csv").write_text("edited")
    with pytest.raises(InputError, match="was edited"):
        write_tables(tmp_path, "second")
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "finished"


def test_a_corrupt_record_with_no_backup_is_replaced_only_if_the_settings_are_known(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    default_path = resolve_output_directory(None, "predict", {"threshold": 0.5}, tmp_path / "drive")
    for directory in (default_path, tmp_path / "named"):
        write_text(directory / "run.json", "")
        write_text(directory / "events.csv", "edited")
    write_tables(default_path, "second")
    assert [path.read_text() for path in default_path.glob("backups/*")] == ["edited"]
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        write_tables(tmp_path / "named", "second")


def test_a_full_disk_names_the_file_and_keeps_previous_tables(tmp_path, monkeypatch):
    write_tables(tmp_path, "first")
    original_write_text = Path.write_text

    def write_until_full(path, text, **options):
        if "reviewed" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        original_write_text(path, text, **options)

    monkeypatch.setattr(Path, "write_text", write_until_full)
    with pytest.raises(OSError, match=r"Free some space.*reviewed\.csv"):
        write_tables(tmp_path, "second")
    assert {path.read_text() for path in tmp_path.rglob("*.csv")} == {"first"}


def test_locked_directory_rejects_second_writer(tmp_path):
    with make_run_directory(tmp_path).lock_directory(), pytest.raises(DirectoryLockedError):
        write_tables(tmp_path, "second")
    write_tables(tmp_path, "third")
    assert (tmp_path / "events.csv").read_text() == "third"
