import unicodedata

import pytest

from tests.helpers.import_harness import count_skipped, count_warnings, get_reviewed

AUDACITY_LINE = "1→2→hoot\n"


def import_event_files(import_harness, **keywords):
    return [
        file.removeprefix(f"{import_harness.media}/")
        for file in import_harness.load_study(**keywords).events["file"]
    ]


def format_table(*names):
    return "file,start,end,label\n" + "".join(f"{name},1,2,hoot\n" for name in names)


@pytest.mark.parametrize(
    "name",
    [
        "C:\\Users\\x\\Site2\\CAFÉ.WAV",
        "/Volumes/old/site2/" + unicodedata.normalize("NFD", "café.wav"),
        "site2/café",
        "site2/café.mp3",
    ],
)
def test_path_from_another_computer_resolves_to_its_recording(import_harness, name):
    import_harness.write_audio("site1/café.wav")
    import_harness.write_audio("site2/café.wav")
    import_harness.write("t.csv", format_table(name))
    assert import_event_files(import_harness) == ["site2/café.wav"]


def test_ambiguous_name_is_rejected_with_its_candidates(import_harness):
    import_harness.write_audio("site1/x.WAV")
    import_harness.write_audio("site2/x.WAV")
    import_harness.write("t.csv", format_table("x.wav"))
    assert all(
        substring in import_harness.get_error_message()
        for substring in ("t.csv line 2", "site1/x.WAV", "site2/x.WAV")
    )


def test_annotation_directories_disambiguate_recordings(import_harness):
    import_harness.write_audio("site1/audio/x.wav")
    import_harness.write_audio("site2/audio/x.wav")
    import_harness.write("site2/labels/x.txt", AUDACITY_LINE)
    import_harness.write("site2/labels/._x.txt", b"\0\5\26\7")
    assert import_event_files(import_harness) == ["site2/audio/x.wav"]


def test_name_does_not_match_a_recording_in_another_directory(import_harness):
    import_harness.write_audio("site1/y.wav")
    import_harness.write_audio("site2/x.wav")
    import_harness.write("t.csv", format_table("D:/site1/x.wav"))
    assert "'D:/site1/x.wav' is not in" in import_harness.get_error_message()
    import_harness.write("t.csv", format_table("D:/site2/x.wav", "D:/site3/x.wav"))
    assert "all match" in import_harness.get_error_message()


def test_missing_media_option_rejects_skips_or_keeps_recordings(import_harness):
    import_harness.write_audio("a.wav")
    import_harness.write("t.csv", format_table("a.wav", "b.wav", "b.wav"))
    assert import_harness.get_error_message().count("missing_media=skip") == 1
    assert count_skipped(import_harness.run("missing_media=skip"), "not among the media") == 2
    assert import_event_files(import_harness, missing_media="keep") == ["a.wav", "b.wav", "b.wav"]


def test_absent_annotation_file_is_unreviewed_and_empty_file_is_negative(import_harness):
    for name in ("positive.wav", "negative.wav", "unreviewed.wav"):
        import_harness.write_audio(name)
    import_harness.write_image("thumbnail.jpg")
    import_harness.write("positive.txt", AUDACITY_LINE)
    import_harness.write("negative.txt", "")
    import_harness.write("diary.txt", "It rained.\n")
    result = import_harness.run()
    assert len(result.study.files) == 3
    assert [row[0] for row in get_reviewed(result.study)] == ["negative.wav", "positive.wav"]
    assert count_warnings(result, "not read") == 1
    assert len(import_harness.load_study("reviewed=all").reviewed) == 3


def test_directories_distinguish_equal_names_without_media(import_harness):
    import_harness.write("site1/x.txt", AUDACITY_LINE)
    import_harness.write("site2/x.txt", AUDACITY_LINE)
    assert import_harness.load_study().files == ["site1/x", "site2/x"]


def test_single_annotation_file_matches_single_media_file(import_harness):
    inputs = {
        "annotations": import_harness.write("Label Track.txt", AUDACITY_LINE),
        "media": import_harness.write_audio("a.wav"),
    }
    assert import_event_files(import_harness, **inputs) == ["a.wav"]


def test_duplicate_annotation_in_second_file_is_skipped(import_harness):
    import_harness.write_audio("a.wav")
    import_harness.write("a.txt", AUDACITY_LINE)
    import_harness.write("all.csv", format_table("a.wav"))
    result = import_harness.run()
    assert len(result.study.events) == 1
    assert count_skipped(result, "another file") == 1
