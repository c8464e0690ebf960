"""Export to each format: round trips, third-party readers, and data that a format cannot store."""

import json
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chimpbench
from chimpbench.errors import InputError
from chimpbench.study.tables import Study
from tests.helpers.import_harness import (
    ImportHarness,
    count_skipped,
    count_warnings,
    get_events,
    read_directory,
)

few_examples = settings(max_examples=5, derandomize=True, deadline=None, database=None)

EDGE_CASE_LABELS = [
    "01",
    "NA",
    "=1+1",
    "-x",
    'say "hi"',
    "<b>&amp;",
    "grûnt 叫",
    "a,b;c|d",
    "[track 2]",
    "it's 100%",
    "\\",
]
labels = st.sampled_from(EDGE_CASE_LABELS) | st.text(
    st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6
)
milliseconds = st.integers(0, 4000).map(lambda value: value / 1000) | st.sampled_from([0.0, 1.0, 2.0])
scores = st.integers(1, 99).map(lambda value: value / 100)
AUDIO_FILES = ("site1/x.wav", "site2/x.wav", "é 5%.wav")
IMAGE_FILES = ("site1/x.jpg", "site2/x.jpg", "é 5%.png")
# The columns that each format stores besides times, labels and box coordinates.
EVENT_COLUMNS = {
    "raven": "track individual offscreen score",
    "audacity": "",
    "textgrid": "track individual offscreen",
    "elan": "track individual offscreen",
    "boris": "track individual offscreen",
    "via": "track individual offscreen score",
}
IMAGE_COLUMNS = {
    "coco": "track score polygon",
    "labelme": "track score polygon",
    "via": "track score",
    "megadetector": "track score",
}


@st.composite
def draw_event_row(draw):
    start = draw(milliseconds)
    return {
        "file": draw(st.sampled_from(AUDIO_FILES[:2])),
        "start": start,
        "end": round(start + draw(milliseconds), 3),
        "label": draw(labels),
        "track": draw(st.sampled_from(["", "1", "01", "a]b"])),
        "individual": draw(st.sampled_from(["", "F1", "Taï [2]"])),
        "offscreen": draw(st.booleans()),
        "score": draw(scores),
    }


@st.composite
def draw_box_row(draw, files):
    x, y, width, height = (draw(st.integers(1, 5000)) / 100 for _ in range(4))
    x2 = round(x + width, 2)
    y2 = round(y + height, 2)
    polygons = [
        "",
        f"{x:g} {y:g} {x2:g} {y:g} {x2:g} {y2:g}",
        f"{x:g} {y:g} {x2:g} {y:g} {x:g} {y2:g}|{x:g} {y:g} {x2:g} {y2:g} {x:g} {y2:g}",
    ]
    row = {"file": draw(st.sampled_from(files)), "label": draw(labels), "x1": x, "y1": y, "x2": x2, "y2": y2}
    return row | {
        "track": draw(st.sampled_from(["", "0", "7"])),
        "score": draw(scores),
        "polygon": draw(st.sampled_from(polygons)),
    }


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    import_harness = ImportHarness(tmp_path_factory.mktemp("export"))
    for audio_file, image_file in zip(AUDIO_FILES, IMAGE_FILES, strict=True):
        import_harness.write_audio(audio_file, 10)
        import_harness.write_image(image_file, (160, 120))
    import_harness.write_video("v.mp4", 30, ticks=[0, 5, 10, *range(11, 38)])
    return import_harness.media


def save_study(media, files, **records_by_table):
    """Save and reload a study of `files`, whose paths are relative to `media`."""
    root = Path(tempfile.mkdtemp(dir=media.parent))
    tables = {}
    for table_name, records in ({"recordings": {"file": files}} | records_by_table).items():
        table = pd.DataFrame(records)
        tables[table_name] = table.assign(file=f"{media}/" + table["file"])
    Study(root / "study", **tables).save()
    return Study.load(root / "study")


def export_study(study, format_name, **overrides):
    return chimpbench.export(
        input=study.root, format=format_name, out=study.root.parent / format_name, **overrides
    )


def export_and_import(study, format_name, media):
    export_study(study, format_name)
    return chimpbench.import_annotations(
        annotations=study.root.parent / format_name, media=media, out=study.root.parent / "back"
    ).study


def get_sorted_rows(table, columns):
    table = table[["file", *columns.split()]]
    return sorted(table.round(3).itertuples(index=False, name=None))


@pytest.mark.slow
@pytest.mark.parametrize("format_name", EVENT_COLUMNS)
@few_examples
@given(st.lists(draw_event_row(), min_size=1, max_size=25))
def test_events_survive_export_and_import(media, format_name, records):
    study = save_study(media, AUDIO_FILES, events=records)
    restored = export_and_import(study, format_name, media)
    expected = study.events
    if format_name == "boris":  # a behaviour is either a state or a point
        is_state = (expected["end"] > expected["start"]).groupby(expected["label"]).transform("any")
        expected.loc[is_state & expected["end"].eq(expected["start"]), "end"] += 0.001
    columns = f"start end label {EVENT_COLUMNS[format_name]}"
    assert get_sorted_rows(restored.events, columns) == get_sorted_rows(expected, columns)
    assert sorted(restored.reviewed["file"]) == sorted(study.files)


@pytest.mark.slow
@pytest.mark.parametrize("format_name", IMAGE_COLUMNS)
@few_examples
@given(st.lists(draw_box_row(IMAGE_FILES[:2]), min_size=1, max_size=10))
def test_boxes_on_images_survive_export_and_import(media, format_name, records):
    study = save_study(media, IMAGE_FILES, boxes=records)
    restored = export_and_import(study, format_name, media)
    columns = f"label x1 y1 x2 y2 {IMAGE_COLUMNS[format_name]}"
    assert get_sorted_rows(restored.boxes, columns) == get_sorted_rows(study.boxes, columns)
    assert sorted(restored.reviewed["file"]) == sorted(study.files)


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["mot", "coco", "via", "megadetector"])
@few_examples
@given(
    st.lists(
        st.tuples(draw_box_row(["v.mp4"]), st.sampled_from([0, 0.2, 0.4, 0.44, 1.48])),
        min_size=1,
        max_size=10,
    )
)
def test_tracks_on_a_variable_rate_video_survive_export_and_import(media, format_name, records):
    study = save_study(media, ["v.mp4"], boxes=[row | {"time": time} for row, time in records])
    restored = export_and_import(study, format_name, media)
    columns = "time label x1 y1 x2 y2 track score"
    assert get_sorted_rows(restored.boxes, columns) == get_sorted_rows(study.boxes, columns)
    assert "" not in set(restored.reviewed["label"])


@pytest.fixture
def call_study(media):
    columns = {
        "start": [0.00005, 1, 1.5, 4],
        "end": [1, 2, 3, 4],
        "label": ["hoot", "hoot", 'gr"ûnt', "beat"],
    }
    return save_study(media, AUDIO_FILES[:1], events={"file": AUDIO_FILES[0], **columns})


def test_crowsetta_opens_raven_and_audacity(call_study):
    crowsetta = pytest.importorskip("crowsetta")
    expected = [row[1:] for row in get_events(call_study)]
    selections = crowsetta.formats.bbox.Raven.from_file(*export_study(call_study, "raven").files).df
    assert (
        list(zip(selections.begin_time_s, selections.end_time_s, selections.annotation, strict=True))
        == expected
    )
    sequence = crowsetta.formats.seq.AudSeq.from_file(*export_study(call_study, "audacity").files)
    assert list(zip(sequence.start_times, sequence.end_times, sequence.labels, strict=True)) == expected


def test_praatio_and_crowsetta_open_textgrids(call_study):
    textgrid = pytest.importorskip("praatio.textgrid")
    crowsetta = pytest.importorskip("crowsetta")
    (path,) = export_study(call_study, "textgrid").files
    tiers = textgrid.openTextgrid(str(path), includeEmptyIntervals=False, reportingMode="error").tiers
    assert sorted((entry[0], entry[-2], entry[-1]) for tier in tiers for entry in tier.entries) == [
        row[1:] for row in get_events(call_study)
    ]
    assert crowsetta.formats.seq.TextGrid.from_file(path).tier_names == [tier.name for tier in tiers]


def test_pympi_opens_elan(call_study):
    (path,) = export_study(call_study, "elan").files
    document = pytest.importorskip("pympi").Elan.Eaf(str(path))
    annotations = sorted(
        row for tier in document.get_tier_names() for row in document.get_annotation_data_for_tier(tier)
    )
    assert annotations == [
        (0, 1000, "hoot"),
        (1000, 2000, "hoot"),
        (1500, 3000, 'gr"ûnt'),
        (4000, 4001, "beat"),
    ]
    assert (path.parent / document.media_descriptors[0]["RELATIVE_MEDIA_URL"]).samefile(call_study.files[0])


def test_pycocotools_opens_coco(media):
    box = {
        "file": IMAGE_FILES[0],
        "label": "ape",
        "x1": 10,
        "y1": 20,
        "x2": 40,
        "y2": 60,
        "polygon": "10 20 40 20 40 60 10 60",
    }
    coco = pytest.importorskip("pycocotools.coco").COCO(
        *export_study(save_study(media, IMAGE_FILES, boxes=[box]), "coco").files
    )
    (annotation,) = coco.anns.values()
    assert (annotation["bbox"], coco.cats[annotation["category_id"]]["name"]) == ([10, 20, 30, 40], "ape")
    assert (coco.annToMask(annotation).shape, coco.annToMask(annotation).sum()) == ((120, 160), 1200)


def test_track_with_gap_keeps_exactly_its_frames(import_harness):
    frames = [*range(10), *range(20, 30)]
    box = {"file": "away.mp4", "label": "ape", "x1": 1, "y1": 2, "x2": 3, "y2": 4, "track": "F1"}
    study = save_study(
        import_harness.media, ["away.mp4"], boxes=[box | {"time": frame / 25} for frame in frames]
    )
    with pytest.raises(InputError, match="fps="):
        export_study(study, "mot")
    result = export_study(study, "mot", fps=25)
    assert [int(line.split(",")[0]) - 1 for line in result.files[0].read_text().splitlines()] == frames
    assert count_warnings(result, "numbered") == 1


def test_only_true_negatives_get_an_empty_file(media):
    recordings = {"file": AUDIO_FILES, "status": ["ok", "ok", "failed"], "error": ["", "", "cut off"]}
    study = save_study(
        media, AUDIO_FILES, recordings=recordings, reviewed={"file": [AUDIO_FILES[0], AUDIO_FILES[2]]}
    )
    assert [path.parts[-2:] for path in export_study(study, "audacity").files] == [("site1", "x.txt")]
    entries = json.loads(export_study(study, "megadetector").files[0].read_text())["images"]
    assert entries[-1] == {"file": AUDIO_FILES[2], "failure": "cut off", "detections": None}


def test_corrections_are_never_overwritten(call_study):
    (path,) = export_study(call_study, "audacity").files
    export_study(call_study, "audacity")
    path.write_text("1\t2\tcorrected\n")
    original_contents = read_directory(path.parent)
    with pytest.raises(InputError, match="corrections"):
        export_study(call_study, "audacity")
    assert read_directory(path.parent) == original_contents


def test_unsupported_data_is_rejected_or_counted(media, call_study):
    with pytest.raises(InputError, match="has only events"):
        export_study(call_study, "coco")
    assert not (call_study.root.parent / "coco").exists()
    table = {"file": AUDIO_FILES[0], "start": 1, "end": 2, "label": ["=a\tb", "faint"], "score": [0.9, 0.1]}
    result = export_study(save_study(media, AUDIO_FILES[:1], events=table), "raven", min_score=0.5)
    assert (count_skipped(result, "min_score"), count_warnings(result, "became a space")) == (1, 1)
    assert "\t'=a b\t" in result.files[0].read_text()


def test_file_names_cannot_escape_output_directory(import_harness):
    files = ["../../a.wav", "../../a.mp4", "C:/x/../b.wav"]
    Study(import_harness.root / "study", pd.DataFrame({"file": files})).save()
    paths = export_study(Study.load(import_harness.root / "study"), "audacity").files
    assert sorted(path.name for path in paths) == ["a.mp4.txt", "a.wav.txt", "b.txt"]
    assert all(path.resolve().is_relative_to(import_harness.root / "audacity") for path in paths)


def test_recording_reviewed_for_another_label_is_not_a_negative(media):
    hoot = {"file": AUDIO_FILES[0], "start": 1, "end": 2, "label": "hoot"}
    study = save_study(
        media, AUDIO_FILES, events=[hoot], reviewed={"file": AUDIO_FILES, "label": ["hoot", "hoot", "drum"]}
    )
    assert [path.parent.name for path in export_study(study, "audacity").files] == ["site1", "site2"]
