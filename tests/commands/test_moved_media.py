import os
import shutil

import pytest

import chimpbench
from chimpbench.media import catalog
from chimpbench.media.cache import Cache
from chimpbench.study import leakage, media_validation
from chimpbench.study.tables import Study
from tests.helpers.audio import FAST_OVERRIDES


def separate_media(source, directory):
    """Copy the study `source` as `directory/study`, with absolute paths to `directory/drive`."""
    study = Study.load(shutil.copytree(source, directory / "drive")).resolve_paths()
    study.root = directory / "study"
    study.save()
    return study.root


def move_drive(directory):
    """Rename the drive, and give its files new modification times."""
    new_directory = (directory / "drive").rename(directory / "mounted")
    for path in new_directory.rglob("*"):
        os.utime(path, (1, 1))
    return new_directory


def fail_if_called(*arguments):
    raise AssertionError(f"recomputed for {arguments}")


def test_each_file_is_read_once_even_after_a_move(cli, audio_study, tmp_path, monkeypatch):
    arguments = [
        "check",
        f"data.root={separate_media(audio_study, tmp_path)}",
        f"cache.dir={tmp_path / 'cache'}",
    ]
    status, expected = cli(*arguments)
    assert status == 0
    monkeypatch.setattr(media_validation, "probe_media", fail_if_called)
    for name in ("compute_fingerprint", "compute_content_digest", "FingerprintIndex"):
        monkeypatch.setattr(leakage, name, fail_if_called)
    arguments.append(f"media_root={move_drive(tmp_path)}")
    assert cli(*arguments)[1].startswith(expected)
    monkeypatch.setattr(catalog, "compute_content_key", fail_if_called)
    catalog.open_catalog.cache_clear()
    assert cli(*arguments)[1].startswith(expected)


def test_unplugged_drive_is_one_error_and_a_damaged_file_is_another(cli, audio_study, tmp_path):
    root = separate_media(audio_study, tmp_path)
    (tmp_path / "drive/2011/0.wav").write_bytes(b"damaged")
    _, printed = cli("check", f"data.root={root}")
    assert "0.wav: cannot be read" in printed
    assert "media_root" not in printed
    move_drive(tmp_path)
    (tmp_path / "drive").mkdir()
    _, printed = cli("check", f"data.root={root}")
    assert "drive is empty, with 9 of the recordings" in printed
    assert "media_root=" in printed
    assert "1 errors" in printed


def test_drive_that_is_unplugged_during_fingerprinting_stores_nothing(
    cli, audio_study, tmp_path, monkeypatch
):
    arguments = [
        "check",
        f"data.root={separate_media(audio_study, tmp_path)}",
        f"cache.dir={tmp_path / 'cache'}",
    ]
    compute_fingerprint = leakage.compute_fingerprint

    def unplug_and_compute(path):
        path.unlink(missing_ok=True)
        return compute_fingerprint(path)

    monkeypatch.setattr(leakage, "compute_fingerprint", unplug_and_compute)
    status, printed = cli(*arguments)
    assert status == 2
    assert "Connect its drive" in printed
    assert b"fingerprint-" not in (tmp_path / "cache" / catalog.CATALOG_FILE).read_bytes()


@pytest.mark.slow
def test_run_and_its_predictions_continue_after_a_move(cli, audio_study, tmp_path):
    root = separate_media(audio_study, tmp_path)
    overrides = [*FAST_OVERRIDES, f"data.root={root}", f"out={tmp_path / 'run'}"]
    expected = chimpbench.train(*overrides).metrics
    media_root = move_drive(tmp_path)
    model = [f"checkpoint={tmp_path / 'run'}", f"out={tmp_path / 'out'}"]
    for arguments in (
        ["train", *overrides],
        ["evaluate", f"data.root={root}", *model],
        ["predict", f"input={root}", *model],
        ["propose", f"input={root}", *model],
    ):
        status, printed = cli(*arguments)
        assert status == 2
        assert "drive is missing" in printed
        assert "media_root=" in printed
    assert chimpbench.train(*overrides, media_root=media_root).metrics == expected
    result = chimpbench.evaluate(f"data.root={root}", *model, media_root=media_root)
    assert result.metrics["test/ap"] == pytest.approx(expected["test/ap"])
    # The new prediction names the new paths, and the study the old ones.
    result = chimpbench.evaluate(
        f"data.root={root}", predictions=result.out, media_root=media_root, out=tmp_path / "again"
    )
    assert result.metrics["test/ap"] == pytest.approx(expected["test/ap"])
    result = chimpbench.predict(model[0], input=root, media_root=media_root, out=tmp_path / "predicted")
    assert not result.failed


def test_moved_videos_are_rendered_exported_and_tracked(cli, video_study, tmp_path):
    root = separate_media(video_study, tmp_path)
    study = Study.load(root)
    study.select_files(study.files[:1]).save()
    media_root = move_drive(tmp_path)
    for command, *overrides in (["render", "width=64"], ["export", "format=megadetector"]):
        arguments = [command, *overrides, f"input={root}", f"out={tmp_path / command}"]
        status, printed = cli(*arguments)
        assert status == 2
        assert "media_root=" in printed
        assert cli(*arguments, f"media_root={media_root}")[0] == 0
    tracked = chimpbench.track(input=root, media_root=media_root, out=tmp_path / "tracked")
    assert Study.load(tracked.out).files[0].startswith(str(media_root))


def test_cache_entries_survive_a_move_but_not_an_edit(tmp_path):
    cache = Cache(tmp_path / "cache")
    path = tmp_path / "a.wav"
    path.write_bytes(b"first")
    cache.open_entry(path, {}, lambda file: file.write(b"entry")).close()
    path = path.rename(tmp_path / "b.wav")
    os.utime(path, (1, 1))
    with cache.open_entry(path, {}, fail_if_called) as entry:
        assert entry.read() == b"entry"
    path.write_bytes(b"other")
    with cache.open_entry(path, {}, lambda file: file.write(b"new")) as entry:
        assert entry.read() == b"new"
