"""Import of Raven, BirdNET, Audacity, TextGrid, ELAN and Sonic Visualiser files."""

import pytest

from tests.helpers.import_harness import RAVEN, count_skipped, count_warnings, get_events, get_reviewed


def test_raven_merges_views_and_finds_label_after_measurement_column(import_harness):
    import_harness.write(
        "a.Table.1.selections.txt",
        f"{RAVEN}→Delta Time (s)→Annotation\n1→Waveform 1→1→1→2→1→hoot\n1→Spectrogram 1→1→1→2→1→hoot\n"
        "2→Waveform 1→1→3→4→1→NA\n2→Spectrogram 1→1→3→4→1→NA\n2→Spectrogram 2→2→3→4→1→01\n",
    )
    assert get_events(import_harness.load_study(), "channel") == [
        ("a", 1, 2, "hoot", "1"),
        ("a", 3, 4, "01", "2"),
        ("a", 3, 4, "NA", "1"),
    ]


def test_raven_ambiguous_label_error_lists_candidate_columns(import_harness):
    import_harness.write("a.txt", f"{RAVEN}→Species→Call→Notes\n1→Spectrogram 1→1→1→2→chimp→hoot→faint\n")
    assert "'Species', 'Call'. Choose with label=" in import_harness.get_error_message()
    assert "label=Cal is not among" in import_harness.get_error_message("label=Cal")
    assert get_events(import_harness.load_study("label=call"), "Species Notes") == [
        ("a", 1, 2, "hoot", "chimp", "faint")
    ]
    assert get_events(import_harness.load_study("label=[Species,Call]")) == [("a", 1, 2, "chimp hoot")]


def test_raven_uses_file_offsets_and_splits_selection_at_file_boundary(import_harness):
    import_harness.write_audio("a.wav")
    import_harness.write_audio("b.wav")
    import_harness.write(
        "all.txt",
        f"{RAVEN}→Begin Path→End Path→File Offset (s)→Species\n"
        "1→Spectrogram 1→1→658→663→D:\\x\\A.WAV→D:\\x\\B.WAV→58→hoot\n"
        "2→Spectrogram 1→1→670→671.5→D:\\x\\B.WAV→D:\\x\\B.WAV→10→bark\n",
    )
    assert get_events(import_harness.load_study()) == [
        ("a.wav", 58, 60, "hoot"),
        ("b.wav", 0, 3, "hoot"),
        ("b.wav", 10, 11.5, "bark"),
    ]


def test_raven_without_offsets_requires_and_validates_durations(import_harness):
    table = f"{RAVEN}→Begin File→Species\n1→S→1→5→6→a.wav→hoot\n2→S→1→{{}}→{{}}→b.wav→bark\n"
    import_harness.write("all.txt", table.format(70, 71))
    assert "duration of a.wav is unknown" in import_harness.get_error_message()
    import_harness.write_audio("a.wav")
    import_harness.write_audio("b.wav")
    assert get_events(import_harness.load_study())[1] == ("b.wav", 10, 11, "bark")
    import_harness.write("all.txt", table.format(130, 131))
    assert "all.txt line 3" in import_harness.get_error_message()


@pytest.mark.parametrize(
    ("selections", "expected"),
    [
        # b.wav was open too, so 85 s is at 5 s of c.wav, not at 25 s.
        (["1→S→1→5→6→a.wav", "2→S→1→85→86→c.wav"], "ambiguous"),
        (["1→S→1→30→31→c.wav"], "ambiguous"),
        (["1→S→1→5→6→a.wav", "1→S→1→65→66→c.wav"], "tables were joined"),
    ],
)
def test_raven_without_offsets_is_rejected_if_a_file_can_be_missing(import_harness, selections, expected):
    import_harness.write_audio("a.wav")
    import_harness.write_audio("b.wav", 20)
    import_harness.write_audio("c.wav")
    import_harness.write(
        "table1.txt", f"{RAVEN}→Begin File→Species\n" + "".join(f"{row}→hoot\n" for row in selections)
    )
    assert expected in import_harness.get_error_message("skip_invalid=true")


def test_raven_table_named_after_its_only_file_needs_no_offsets(import_harness):
    import_harness.write_audio("a.wav", 20)
    import_harness.write_audio("b.wav")
    import_harness.write("b.Table.1.selections.txt", f"{RAVEN}→Begin File→Species\n1→S→1→30→31→b.wav→hoot\n")
    assert get_events(import_harness.load_study()) == [("b.wav", 30, 31, "hoot")]


def test_raven_offsets_without_file_names_are_rejected(import_harness):
    import_harness.write("a.txt", f"{RAVEN}→File Offset (s)→Species\n1→S→1→5→6→5→hoot\n2→S→1→70→71→10→hoot\n")
    assert "a.txt line 3: File Offset (s) differs" in import_harness.get_error_message()


def test_birdnet_nocall_row_is_a_true_negative(import_harness):
    import_harness.write_audio("a.wav")
    import_harness.write(
        "a.BirdNET.selection.table.txt", f"{RAVEN}→Common Name→Confidence\n1→S→1→0→3→nocall→1.0\n"
    )
    study = import_harness.load_study()
    assert (get_events(study), get_reviewed(study)) == ([], [("a.wav", None, None, "")])


def test_raven_quotation_mark_spanning_rows_is_rejected(import_harness):
    import_harness.write("a.txt", f'{RAVEN}→Species→Notes\n1→S→1→1→2→hoot→"\n2→S→1→3→4→hoot→"\n')
    assert "a.txt line 2: a quotation mark" in import_harness.get_error_message()


def test_audacity_reads_frequency_lines_points_and_unusual_labels(import_harness):
    import_harness.write(
        "a.txt", '1.0→2.0→hoot\n\\→100.0→900.0\n3,500000→3,500000→NA\n\\→-1→-1\n4→5→"01\n6→7→\n'
    )
    assert get_events(import_harness.load_study(), "low_hz high_hz") == [
        ("a", 1, 2, "hoot", "100.0", "900.0"),
        ("a", 3.5, 3.5, "NA", "", ""),
        ("a", 4, 5, '"01', "", ""),
        ("a", 6, 7, "unlabelled", "", ""),
    ]


def make_textgrid(*intervals):
    body = "".join(
        f'intervals [{index}]:\nxmin = {start}\nxmax = {end}\ntext = "{text}"\n'
        for index, (start, end, text) in enumerate(intervals)
    )
    return (
        'File type = "ooTextFile"\nObject class = "TextGrid"\nxmin = 0 ! 7 "seconds"\nxmax = 3\n'
        'tiers? <exists>\nsize = 1\nitem []:\nitem [1]:\nclass = "IntervalTier"\nname = "calls"\n'
        "xmin = 0\nxmax = 3\n"
        f"intervals: size = {len(intervals)}\n{body}"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_textgrid_reads_quotes_line_breaks_exponents_and_negative_times(import_harness, encoding):
    import_harness.write("a.TextGrid", make_textgrid((-0.5, "5e-05", 'gr""ûnt\nx')), encoding)
    assert get_events(import_harness.load_study()) == [("a", -0.5, 0.00005, 'gr"ûnt\nx')]


def test_textgrid_blank_intervals_are_gaps_and_the_tier_can_be_the_label(import_harness):
    import_harness.write("a.TextGrid", make_textgrid((0, 1, ""), (1, 2, "hoot"), (2, 3, " ")))
    assert get_events(import_harness.load_study()) == [("a", 1, 2, "hoot")]
    assert get_events(import_harness.load_study("label=tier"), "value") == [("a", 1, 2, "calls", "hoot")]
    assert "no tier named 'cals'. It has 'calls'" in import_harness.get_error_message("tiers=cals")


def test_textgrid_of_an_extract_reviews_only_the_extract(import_harness):
    import_harness.write_audio("a.wav")
    import_harness.write("a.TextGrid", make_textgrid((1, 2, "hoot")))
    assert get_reviewed(import_harness.load_study()) == [("a.wav", 0, 3, "")]


def test_textgrid_with_wrong_size_is_rejected(import_harness):
    import_harness.write(
        "a.TextGrid", make_textgrid((0, 1, "a"), (1, 2, "b")).replace("size = 2", "size = 1")
    )
    assert "line 19: expected the end" in import_harness.get_error_message()


ELAN = """<ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds">
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/field/my%20clip.mp4" TIME_ORIGIN="9000"/>
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/field/my%20clip.wav" TIME_ORIGIN="500"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="a" TIME_VALUE="1000"/><TIME_SLOT TIME_SLOT_ID="b" TIME_VALUE="2000"/>
<TIME_SLOT TIME_SLOT_ID="c"/></TIME_ORDER>
<TIER TIER_ID="kind"><ANNOTATION><REF_ANNOTATION ANNOTATION_ID="r" ANNOTATION_REF="1">
<ANNOTATION_VALUE>loud</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="calls" PARTICIPANT="F1"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="1" TIME_SLOT_REF1="a" TIME_SLOT_REF2="b">
<ANNOTATION_VALUE>hoot</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="2" TIME_SLOT_REF1="b" TIME_SLOT_REF2="c">
<ANNOTATION_VALUE>bark</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER></ANNOTATION_DOCUMENT>"""


def test_elan_reads_origins_references_and_unaligned_slots(import_harness):
    import_harness.write_audio("my clip.wav")
    import_harness.write("coded.eaf", ELAN)
    result = import_harness.run()
    assert get_events(result.study, "individual") == [
        ("my clip.wav", 1.5, 2.5, "hoot", "F1"),
        ("my clip.wav", 1.5, 2.5, "loud", ""),
    ]
    assert count_skipped(result, "not aligned") == 1
    assert get_reviewed(result.study) == [
        ("my clip.wav", 0.5, None, "hoot"),
        ("my clip.wav", 0.5, None, "loud"),
    ]
    assert get_events(import_harness.load_study("tiers=[calls]", "label=tier")) == [
        ("my clip.wav", 1.5, 2.5, "calls")
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        ("milliseconds", "PAL-frames", "line 1: its times are in PAL"),
        ('REF="1"', 'REF="r"', "line 6"),
        ('REF2="b"', 'REF2="z"', "line 9"),
    ],
)
def test_inconsistent_elan_is_rejected_with_line_number(import_harness, old, new, expected_text):
    import_harness.write("coded.eaf", ELAN.replace(old, new))
    assert expected_text in import_harness.get_error_message()


def test_sonic_visualiser_times_are_converted_from_samples(import_harness):
    import_harness.write(
        "a.svl",
        "<!DOCTYPE sonic-visualiser><sv><data>"
        '<model sampleRate="8000" dataset="0" units="Hz"/><dataset id="0">'
        '<point frame="4000" duration="8000" value="100" extent="50" label=""/>'
        '<point frame="16000" label="beat"/></dataset></data></sv>',
    )
    result = import_harness.run("default_label=hoot")
    assert get_events(result.study, "high_hz") == [("a", 0.5, 1.5, "hoot", "150.0"), ("a", 2, 2, "beat", "")]
    assert not count_warnings(result, "no label")


def test_elan_uses_relative_url_when_absolute_url_is_stale(import_harness):
    import_harness.write_audio("site1/my clip.wav")
    import_harness.write_audio("site2/my clip.wav")
    import_harness.write(
        "coded.eaf", ELAN.replace('TIME_ORIGIN="500"', 'RELATIVE_MEDIA_URL="../media/site2/my clip.wav"')
    )
    assert set(import_harness.load_study().events["file"]) == {f"{import_harness.media}/site2/my clip.wav"}


def test_row_with_extra_cells_leaves_recording_unreviewed(import_harness):
    import_harness.write("a.txt", f"{RAVEN}→Species\n1→S→1→1→2→hoot\n2→S→1→3→4→hoot→extra\n")
    study = import_harness.load_study("skip_invalid=true")
    assert (len(study.events), get_reviewed(study)) == (1, [])
