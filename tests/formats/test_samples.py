"""Real annotation files, checked against the counts in their SOURCE.md."""

import pytest

from tests.helpers.import_harness import count_skipped, count_warnings, get_events
from tests.helpers.video import SAMPLES, needs_samples

pytestmark = needs_samples

NORTH_WIND = [f"the_north_wind_and_the_sun.{form}" for form in ("utf8", "utf16", "short.utf8", "short.utf16")]
# By file: the expected counts of events, boxes and skipped rows, followed by the overrides for its import.
AUDIO_CASES = {
    "raven/7817.230831000000.Table.1.selections.txt": (5, 0, 5),
    "raven/test_chimp_annotations.csv": (8, 0, 0, "label=Type"),
    "raven/test_background_annotation_jungle.txt": (6, 0, 0, "duration=60"),
    "raven/EmptyExample.Table.1.selections.txt": (0, 0, 0),
    "raven/MSD-0003_20180427_2minstart00.Table.1.selections.txt": (10, 0, 0),
    "raven/Recording_1_Segment_02.Table.1.selections.txt": (6, 0, 0),
    **{f"textgrid/{name}.TextGrid": (21, 0, 0) for name in NORTH_WIND},
    "textgrid/mary.TextGrid": (22, 0, 0),
    "textgrid/mary_longfile.TextGrid": (22, 0, 0),
    "textgrid/bobby_phones_elan.TextGrid": (13, 0, 0),
    "textgrid/AVO-maea-basic.TextGrid": (19, 0, 0),
    "audacity/spinetail.txt": (18, 0, 0),
    "audacity/405_marron1_June_14_2016_69640887.audacity.txt": (61, 0, 0),
    "elan/09.01.17_Example GApS coding1_Sex_KZ_KLN_R1.eaf": (65, 0, 0),
    "elan/example.eaf": (183 + 132 - 4, 0, 4),
    "elan/turkish.eaf": (9 + 331, 0, 0),
    # "offset positif" codes the same video as "observation #2".
    "boris/test.boris": (32, 0, 50 + 41 + 1 - 32, "observations=[obs*,offset neg,live*,modifiers,2 video*]"),
    "boris/test_export_aggregated_events_test_full_1.tsv": (18, 0, 0, "duration=179.96"),
    "boris/test_export_aggregated_events_test_full_3.tsv": (10, 0, 0, "duration=179.96"),
    **{f"boris/test_export_events_tabular.{suffix}": (4, 0, 0) for suffix in ("csv", "tsv", "xlsx")},
    "sonic-visualiser/20210502_040000.xml": (5, 0, 0),
    "sonic-visualiser/XC46092.xml": (6, 0, 0),
    "sonic-visualiser/348.xml": (1, 0, 0),
}
VIDEO_CASES = {
    "via1/unit_test_annotation1.csv": (0, 7, 5),
    "via1/unit_test_annotation2.json": (0, 7, 5),
    "via2/sherlock_ep01_tracks_FRCNN.csv": (0, 427, 0),
    "via2/sherlock_ep01_tracks_FRCNN.json": (0, 427, 0),
    "via3/01NVb-003-070-2-4CV.json": (4, 0, 0),
    "via3/01NVb-003-074-3-4CV.json": (0, 0, 0),
    "via3/via_video_demo_project.json": (8, 5, 0, "label=Object"),
    "labelme/polygons/2011_000003.json": (0, 3, 2),
    "labelme/polygons/2011_000006.json": (0, 6, 4),
    "labelme/rectangles": (0, 3, 0),
    "labelme/embedded": (0, 4, 0),
    "labelme/primitives": (0, 5, 3),
    "coco/labelme_export.json": (0, 12, 0),
    "coco/macaquepose": (0, 2, 0),
    "voc/Bengal_105.xml": (0, 2, 0),
    "voc/2011_000025.xml": (0, 3, 0),
    "yolo": (0, 3, 0),
    "cvat/DJI_0068.xml": (0, 42, 0, "fps=30"),
    "cvat/behaviour_43.xml": (0, 0, 91, "fps=30"),
    "megadetector/megadetector_output.json": (0, 2, 1, "size=640x480", "min_score=0.2"),
    "megadetector/ena24_md_annotations.json": (0, 21, 0, "size=640x480"),
    "camtrap-dp": (0, 20, 549 - 20, "size=640x480"),
    "behaviour-intervals": (
        134,
        0,
        889 - 134,
        "file_column=ID",
        "label=type",
        "keep_labels=Floating",
        "annotator=Jin",
    ),
}
CASES = {
    **{f"audio-annotations/{name}": case for name, case in AUDIO_CASES.items()},
    **{f"video-annotations/{name}": case for name, case in VIDEO_CASES.items()},
    "mot/TUD-Campus/gt/gt.txt": (0, 359, 0, "fps=25"),
    "mot/TUD-Campus/det/det.txt": (0, 321, 0, "fps=25"),
    "mot/TUD-Campus/reference_tracker.txt": (0, 222, 0, "fps=25"),
    "great-ape-calls/bonobo": (356, 0, 0),
    "great-ape-calls/orangutan": (
        9015,
        0,
        1,
        "file_column=Master File Name",
        "label=Pulse level",
        "skip_invalid=true",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_sample_has_expected_counts(import_harness, name):
    event_count, box_count, skipped_count, *overrides = CASES[name]
    result = import_harness.run(*overrides, annotations=SAMPLES / name)
    assert len(result.study.events) == event_count
    assert len(result.study.boxes) == box_count
    assert count_skipped(result) == skipped_count


def test_boris_project_with_unpaired_states(import_harness):
    path = SAMPLES / "audio-annotations/boris/examplevideotrial.boris"
    assert "133 more: unpaired state" in import_harness.get_error_message(annotations=path)
    result = import_harness.run("skip_invalid=true", annotations=path)
    assert (len(result.study.events) - count_warnings(result, "was split"), count_skipped(result)) == (
        381 + 5131,
        143,
    )


def test_pant_hoot_phases_become_events(import_harness):
    directory = SAMPLES / "great-ape-calls/chimpanzee"
    assert len(import_harness.load_study("skip_invalid=true", annotations=directory).files) == 267
    study = import_harness.load_study("missing_media=skip", annotations=directory, media=directory)
    assert [row[1:] for row in get_events(study)] == [
        (0, 5.37, "Intro"),
        (5.37, 5.99, "Build-up"),
        (5.99, 8.1, "Climax"),
        (8.1, 8.65, "Let-down"),
    ]
