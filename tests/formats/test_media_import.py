"""`import` with `media=` alone, and the effort that `check` then reports."""

import pytest

from chimpbench.formats.directory_sites import get_site_name
from tests.helpers.import_harness import get_rows


def test_media_alone_gives_unreviewed_study_with_effort(import_harness, cli):
    import_harness.write_audio("ridge/2024/20240301_235930.WAV", seconds=90)
    import_harness.write_audio("ridge/2024/20240304_060000.WAV", seconds=36)
    import_harness.write_image("river/DCIM/100MEDIA/IMG_0001.JPG")
    (import_harness.media / "river/broken.wav").write_bytes(b"RIFF")
    study = import_harness.load_study(annotations=None)
    assert get_rows(study.recordings, "site duration status") == [
        ("ridge", "90.0", ""),
        ("ridge", "36.0", ""),
        ("river", "", ""),
        ("river", "", "failed"),
    ]
    assert study.recordings["recorded_at"].iloc[0].startswith("2024-03-01")
    assert study.reviewed.empty

    status, output = cli("check", f"data.root={study.root}")
    rows = [line.replace("│", " ").split() for line in output.splitlines()]
    assert status == 0
    assert ["ridge", "2024-03-01", "2024-03-04", "3", "1", "2", "0.035"] in rows
    assert ["ridge", "2024-03-02", "0", "0.017"] in rows
    assert "1 recordings have no recorded_at" in output
    assert "broken.wav has the status failed (" in output


def test_annotations_can_be_added_to_study_of_media(import_harness):
    import_harness.write_audio("a/1.wav")
    import_harness.write_audio("b/2.wav")
    import_harness.write("1.txt", "1→2→hoot\n")
    root = import_harness.run(annotations=None).study.root
    study = import_harness.load_study(add=True, out=root)
    assert study.recordings["site"].tolist() == ["a", "b"]
    assert study.reviewed["file"].tolist() == study.events["file"].tolist() == study.files[:1]


def test_options_of_annotation_files_need_annotations(import_harness):
    assert "needs annotations=" in import_harness.get_error_message(annotations=None)
    import_harness.write_audio("1.wav")
    assert "label= applies only" in import_harness.get_error_message("label=x", annotations=None)


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ("2012/Bossou/cam 1/DCIM/100EK113", "Bossou/cam 1"),
        ("07/2024/03/15", "07"),
        ("S1/2024-03-15/Data", "S1"),
        ("20240315", ""),
    ],
)
def test_site_name_omits_dates_and_device_directories(directories, expected):
    assert get_site_name(directories.split("/")) == expected
