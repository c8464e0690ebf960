import pandas as pd
import pytest

from chimpbench.errors import InputError
from chimpbench.study.combination import combine_studies
from chimpbench.study.recording_matching import match_recordings
from chimpbench.study.tables import Study
from chimpbench.study.validation import validate_study
from tests.helpers.audio import generate_background_audio, write_audio, write_tables


def touch_files(directory, *files):
    for file in files:
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).touch()


def make_study(root, *files):
    return Study(root, pd.DataFrame({"file": list(map(str, files))}))


@pytest.mark.parametrize("prefix", ["/media/old/archive/", "../../archive/", "E:/archive/", ""])
@pytest.mark.parametrize("media_root", ["new", "new/archive"])
def test_media_root_replaces_one_leading_directory(tmp_path, prefix, media_root):
    files = ["a/1.wav", "b/1.wav", "b/é.wav"]
    touch_files(tmp_path / "new/archive", "a/1.wav", "b/1.wav", "b/e\u0301.wav", "1.wav")
    study = make_study(tmp_path / "archive", *(prefix + file for file in [*files, "c/1.wav"]))
    study.locate_media(tmp_path / media_root)
    paths = [study.select_files([file]).path(file) for file in study.files]
    assert [path.exists() for path in paths] == [True, True, True, False]
    assert [path.parent for path in paths] == [tmp_path / "new/archive" / name for name in "abbc"]


def test_one_cameras_directory_is_never_used_for_another(tmp_path):
    touch_files(tmp_path / "new/b", "1.wav")
    study = make_study(tmp_path / "study", "/old/a/1.wav", "/old/b/1.wav")
    study.locate_media(tmp_path / "new/b")
    assert not study.path("/old/a/1.wav").exists()


def test_media_root_wins_over_the_old_path_but_not_over_the_studys_own_files(tmp_path):
    touch_files(tmp_path, "study/1.wav", "old/2.wav", "new/1.wav", "new/2.wav")
    study = make_study(tmp_path / "study", "1.wav", tmp_path / "old/2.wav")
    study.locate_media(tmp_path / "new")
    assert list(map(study.path, study.files)) == [tmp_path / "study/1.wav", tmp_path / "new/2.wav"]
    with pytest.raises(InputError, match=r"media_root=.*gone: no such directory"):
        study.locate_media(tmp_path / "gone")


def test_combined_studies_cannot_share_a_moved_file(tmp_path):
    touch_files(tmp_path / "new", "a/1.wav", "b/1.wav")
    roots = [write_tables(tmp_path / name, recordings="file\n1.wav\n") for name in "ab"]
    report = combine_studies([validate_study(root, False, media_root=tmp_path / "new") for root in roots])
    assert report.study.path("b/1.wav") == tmp_path / "new/b/1.wav"
    assert not report.failed
    report = combine_studies([validate_study(root, False, media_root=tmp_path / "new/a") for root in roots])
    assert [issue.kind for issue in report.failed] == ["ambiguous media_root"]


def test_reused_names_match_by_directory(tmp_path):
    files = [f"camera{camera}/{index}.wav" for camera in range(2000) for index in range(2)]
    predicted = make_study(tmp_path / "predicted", *(f"/media/drive/{file}" for file in files))
    matches = match_recordings(predicted, make_study(tmp_path / "truth", *files))
    assert matches == {f"/media/drive/{file}": file for file in files}


def test_equal_names_match_even_if_one_is_a_suffix_of_another(tmp_path):
    files = ["1.wav", "a/1.wav"]
    matches = match_recordings(make_study(tmp_path / "a", *files), make_study(tmp_path / "b", *files))
    assert matches == {file: file for file in files}


@pytest.mark.parametrize(
    ("predicted_files", "true_files", "message"),
    [
        (["1.wav"], ["a/1.wav", "b/1.wav"], "could be for"),
        (["/x/a/1.wav", "/x/b/1.wav"], ["1.wav"], "could each be for"),
        (["/x/a/1.wav", "/x/a/3.wav", "/x/b/2.wav", "/x/b/3.wav"], ["1.wav", "2.wav"], "reuse file names"),
    ],
)
def test_ambiguous_names_are_rejected(tmp_path, predicted_files, true_files, message):
    with pytest.raises(InputError, match=message):
        match_recordings(
            make_study(tmp_path / "a", *predicted_files), make_study(tmp_path / "b", *true_files)
        )


def test_another_cameras_file_with_the_same_name_does_not_match(tmp_path):
    for file, seed in (("truth/1.wav", 0), ("a/1.wav", 1), ("b/1.wav", 0)):
        write_audio(tmp_path / file, generate_background_audio(seed, [], seconds=1))
    truth = make_study(tmp_path / "truth", "1.wav")
    assert match_recordings(make_study(tmp_path, tmp_path / "a/1.wav"), truth) == {}
    predicted = make_study(tmp_path, tmp_path / "a/1.wav", tmp_path / "b/1.wav")
    assert match_recordings(predicted, truth) == {str(tmp_path / "b/1.wav"): "1.wav"}
