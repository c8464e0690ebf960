import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.helpers.import_harness import count_warnings, get_rows


@pytest.fixture
def two_site_harness(import_harness):
    import_harness.write_audio("Bossou (A)/2012/cam1_x.wav")
    import_harness.write_audio("Seringbara/2013/cam2_y.wav")
    import_harness.write("cam1_x.txt", "1→2→NC\n3→4→crack\n5→6→rain\n")
    return import_harness


def test_path_pattern_fills_metadata_columns(two_site_harness):
    study = two_site_harness.load_study("path_pattern={site}/{year}/{camera}_*")
    assert get_rows(study.recordings, "site year camera") == [
        ("Bossou (A)", "2012", "cam1"),
        ("Seringbara", "2013", "cam2"),
    ]
    study = two_site_harness.load_study(r"path_pattern=/(?P<year>\d{4})/cam")
    assert list(study.recordings["year"]) == ["2012", "2013"]
    assert "matches no recording" in two_site_harness.get_error_message("path_pattern={year}/{site}/*")


def test_metadata_table_joins_on_file_or_existing_column(two_site_harness):
    path = two_site_harness.write(
        "about.csv", "Field season\nFile;Site;Date\nCAM1_X;Nimba;31/01/2011\nlost;Nimba;\n"
    )
    result = two_site_harness.run(metadata=path)
    assert get_rows(result.study.recordings, "site year") == [("Nimba", "2011"), ("", "")]
    assert count_warnings(result, "matches no recording") == 1
    assert count_warnings(result, "no row for it") == 1
    two_site_harness.write("about.csv", "camera,habitat\ncam2,swamp\n")
    study = two_site_harness.load_study("path_pattern={camera}_*", metadata=path)
    assert list(study.recordings["habitat"]) == ["", "swamp"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("file,recorded_at\ncam1_x,01/02/2012\n", "line 2: recorded_at"),
        ("file,site\ncam1_x,A\ncam1_x.wav,B\n", "line 3"),
    ],
)
def test_ambiguous_metadata_table_is_rejected(two_site_harness, text, expected_message):
    assert expected_message in two_site_harness.get_error_message(
        metadata=two_site_harness.write("about.csv", text)
    )


def test_labels_are_renamed_merged_and_dropped(two_site_harness):
    result = two_site_harness.run(
        "rename_labels=[NC=nut cracking,crack=nut cracking]", "drop_labels=[rain,snow]"
    )
    assert list(result.study.events["label"]) == ["nut cracking"] * 2
    assert count_warnings(result, "no annotation has the label 'snow'") == 1
    assert two_site_harness.load_study("keep_labels=rain").classes == ["rain"]


def test_start_time_is_read_from_audiomoth_names_and_comments(import_harness):
    import_harness.write_audio("20191231_233000.WAV")
    import_harness.write_audio("5E0BDA78.WAV")
    with av.open(import_harness.media / "renamed.wav", "w") as container:
        container.metadata["comment"] = "Recorded at 19:00:05 20/12/2019 (UTC-3:30) by AudioMoth 0123"
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), layout="mono")
        frame.sample_rate = 8000
        container.mux(container.add_stream("pcm_s16le", 8000, layout="mono").encode(frame))
    import_harness.write("renamed.txt", "")
    assert list(import_harness.load_study().recordings["recorded_at"]) == [
        "2019-12-31T23:30:00",
        "2019-12-31T23:32:08+00:00",
        "2019-12-20T19:00:05-03:30",
    ]
    study = import_harness.load_study("timezone=Africa/Kampala")
    assert get_rows(study.recordings, "recorded_at year")[:2] == [
        ("2019-12-31T23:30:00+03:00", "2019"),
        ("2020-01-01T02:32:08+03:00", "2020"),
    ]


def test_start_time_is_read_from_camera_tags(import_harness):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2013:02:03 04:05:06"
    import_harness.write_image("a.jpg", exif=exif)
    with av.open(import_harness.media / "b.mp4", "w") as container:
        container.metadata["creation_time"] = "2012-05-06T07:08:09Z"
        stream = container.add_stream("mpeg4", 25, width=32, height=32)
        container.mux([*stream.encode(av.VideoFrame(32, 32, "yuv420p")), *stream.encode()])
    import_harness.write("t.csv", "file,start,end,label\na.jpg,,,\nb.mp4,,,\n")
    assert get_rows(import_harness.load_study().recordings, "recorded_at year") == [
        ("2013-02-03T04:05:06", "2013"),
        ("2012-05-06T07:08:09", "2012"),
    ]
