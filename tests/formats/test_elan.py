"""ELAN's subdivisions, and its tab-delimited text export."""

import pytest

from tests.helpers.import_harness import count_skipped, get_events, get_reviewed

EXPECTED = [("clip.wav", 12.48, 14.92, "reach"), ("clip.wav", 75.2, 77.64, "stomp")]
# The begin, end and duration of both annotations.
TIMES = {
    "hh:mm:ss.ms": ["00:00:12.480 00:00:14.920 00:00:02.440", "00:01:15.200 00:01:17.640 00:00:02.440"],
    "ss.msec": ["12.48 14.92 2.44", "75.2 77.64 2.44"],
    "msec": ["12480 14920 2440", "75200 77640 2440"],
    "PAL": ["00:00:12:12 00:00:14:23 00:00:02:11", "00:01:15:05 00:01:17:16 00:00:02:11"],
    "PAL50": ["00:00:12:24 00:00:14:46 00:00:02:22", "00:01:15:10 00:01:17:32 00:00:02:22"],
}
ALL_NOTATIONS = ("hh:mm:ss.ms", "ss.msec", "msec", "PAL")
HEADER = "Begin Time - ss.msec→End Time - ss.msec"


@pytest.fixture(autouse=True)
def recording(import_harness):
    import_harness.write_audio("clip.wav", 100)


def build_export(notations, has_header):
    roles = ("Begin Time", "End Time", "Duration")
    header = [f"{role} - {notation}" for role in roles for notation in notations]
    lines = [[*header, "Gesture"]] if has_header else []
    for row_index, label in enumerate(["reach", "stomp"]):
        times = [TIMES[notation][row_index].split()[role] for role in range(3) for notation in notations]
        lines.append([*times, label] if has_header else ["Gesture", "Fana", *times, label])
    return "".join("→".join(cells) + "\n" for cells in lines)


@pytest.mark.parametrize("notations", [*([name] for name in TIMES), ALL_NOTATIONS], ids=" ".join)
def test_column_per_tier_export_is_read_in_each_notation(import_harness, notations):
    import_harness.write("clip.txt", build_export(notations, has_header=True))
    study = import_harness.load_study()
    assert (get_events(study), get_reviewed(study)) == (EXPECTED, [("clip.wav", None, None, "")])


@pytest.mark.parametrize("notations", [["hh:mm:ss.ms"], ["ss.msec"], ["msec"], ALL_NOTATIONS], ids=" ".join)
def test_row_per_annotation_export_is_read_in_each_notation(import_harness, notations):
    import_harness.write("clip.txt", build_export(notations, has_header=False))
    assert get_events(import_harness.load_study(), "individual") == [(*event, "Fana") for event in EXPECTED]


def test_row_per_annotation_export_saved_by_spreadsheet_is_read(import_harness):
    text = build_export(["ss.msec"], has_header=False) + "Total→→87.68→92.56→4.88→\n"
    import_harness.write("clip.csv", text.replace("→", ";").replace(".", ","))
    assert get_events(import_harness.load_study()) == EXPECTED


def test_timecodes_without_header_require_frame_rate(import_harness):
    import_harness.write("clip.txt", build_export(["PAL"], has_header=False))
    assert "fps=25" in import_harness.get_error_message()
    assert get_events(import_harness.load_study("fps=25")) == EXPECTED


def test_ntsc_timecodes_drop_frames(import_harness):
    import_harness.write(
        "clip.txt", "Begin Time - NTSC→End Time - NTSC→Gesture\n00:00:59:29→00:01:00:02→reach\n"
    )
    ((_, start, end, _),) = get_events(import_harness.load_study())
    assert (start, end) == pytest.approx((1799 / 29.97, 1800 / 29.97))


def test_explicit_columns_and_export_saved_by_r_are_read(import_harness):
    path = import_harness.write("clip.txt", build_export(["ss.msec"], has_header=True))
    overrides = "start_column=Begin Time - ss.msec", "end_column=End Time - ss.msec", "label=Gesture"
    assert get_events(import_harness.load_study(*overrides)) == EXPECTED
    assert get_events(import_harness.load_study("format=elan", annotations=path)) == EXPECTED
    import_harness.write(
        "clip.txt",
        '"","Begin.Time...msec","End.Time...msec","Gesture","Call"\n'
        '"1",12480,14920,"reach",NA\n"2",75200,77640,NA,"stomp"\n',
    )
    assert get_events(import_harness.load_study()) == EXPECTED


def test_value_repeated_over_subdivisions_is_one_event(import_harness):
    body = "10→15→hoot→intro→\n15→20→hoot→climax→faint\n30→31→bark [a7]→→\n31→32→bark [a8]→→\n"
    import_harness.write("clip.txt", f"{HEADER}→Call→Phase→Notes\n{body}")
    calls = [(10, 20, "hoot"), (30, 31, "bark"), (31, 32, "bark")]
    phases = [(10, 15, "intro"), (15, 20, "climax")]
    assert [event[1:] for event in get_events(import_harness.load_study())] == sorted(calls + phases)
    assert [event[1:] for event in get_events(import_harness.load_study("tiers=[Call]"))] == calls
    result = import_harness.run("label=Phase")
    assert [event[1:] for event in get_events(result.study)] == phases
    assert count_skipped(result, "no value") == 2


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}→Gesture→File\n1.5→2.5→reach→clip.eaf\n",
        f'"#file:///D:/my%20data/clip.wav -- offset: 0, duration: 100.0"\n{HEADER}→Gesture\n1.5→2.5→reach\n',
        f'{HEADER}→Gesture\n\n"#empty.eaf"\n\n"#clip.eaf"\n1.5→2.5→reach\n',
        "Gesture→→1.5→2.5→1.0→reach→clip.eaf→D:/data/clip.eaf\n",
    ],
)
def test_recording_is_read_from_file_column_or_comment(import_harness, text):
    import_harness.write("export.txt", text)
    assert get_events(import_harness.load_study()) == [("clip.wav", 1.5, 2.5, "reach")]


def test_media_offset_is_rejected(import_harness):
    import_harness.write("clip.txt", f'"#file:///clip.wav -- offset: 500"\n{HEADER}→Gesture\n1.5→2.5→reach\n')
    assert "offset of 500 ms" in import_harness.get_error_message()


@pytest.mark.parametrize("text", ["clip.wav→F1→1.5→2.5→hoot\n", "site1→F1→11→13→2→hoot\n"])
def test_other_tables_without_a_header_are_not_detected_as_elan(import_harness, text):
    import_harness.write("clip.txt", text)
    assert "not recognised" in import_harness.get_error_message()


def build_tier(name, attributes, annotations):
    body = "".join(
        f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{value}" {links}>'
        f"<ANNOTATION_VALUE>{value}</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>"
        for kind, value, links in annotations
    )
    return f'<TIER TIER_ID="{name}" {attributes}>{body}</TIER>'


def write_document(import_harness, *tiers):
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{seconds}" TIME_VALUE="{seconds}000"/>' for seconds in (10, 11, 20)
    )
    import_harness.write(
        "clip.eaf",
        f"<ANNOTATION_DOCUMENT><TIME_ORDER>{slots}</TIME_ORDER>{''.join(tiers)}</ANNOTATION_DOCUMENT>",
    )


def test_symbolic_subdivisions_split_parent_interval_and_inherit_participant(import_harness):
    phases = [
        ("REF", "climax", 'ANNOTATION_REF="hoot" PREVIOUS_ANNOTATION="intro"'),
        ("REF", "intro", 'ANNOTATION_REF="hoot"'),
    ]
    call = "ALIGNABLE", "hoot", 'TIME_SLOT_REF1="t10" TIME_SLOT_REF2="t20"'
    write_document(
        import_harness,
        build_tier("level", 'PARENT_REF="phase"', [("REF", "loud", 'ANNOTATION_REF="climax"')]),
        build_tier("phase", 'PARENT_REF="call"', phases),
        build_tier("call", 'PARTICIPANT="Fana"', [call]),
    )
    assert [event[1:] for event in get_events(import_harness.load_study(), "individual")] == [
        (10, 15, "intro", "Fana"),
        (10, 20, "hoot", "Fana"),
        (15, 20, "climax", "Fana"),
        (15, 20, "loud", "Fana"),
    ]


def test_tiers_of_two_annotators_are_not_summed(import_harness):
    tiers = [
        build_tier(name, f'ANNOTATOR="{name}"', [("ALIGNABLE", "hoot", f'{start} TIME_SLOT_REF2="t20"')])
        for name, start in [("Ann", 'TIME_SLOT_REF1="t10"'), ("Bo", 'TIME_SLOT_REF1="t11"')]
    ]
    write_document(import_harness, tiers[0], tiers[1].replace('ID="hoot"', 'ID="second"'))
    assert "annotator=Ann" in import_harness.get_error_message()
    assert get_events(import_harness.load_study("annotator=Bo")) == [("clip.wav", 11, 20, "hoot")]
