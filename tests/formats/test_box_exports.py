"""Coordinates, labels and ignore regions between a study and the box formats, in both directions."""

import configparser
import json
from fractions import Fraction

import pandas as pd
import pytest

import chimpbench
from chimpbench.study.tables import Study
from tests.helpers.import_harness import get_boxes, get_events, get_reviewed, get_rows


def make_via_project(attributes, *entries):
    return {
        "attribute": attributes,
        "file": {"1": {"fname": "v.mp4"}},
        "view": {"1": {"fid_list": ["1"]}},
        "metadata": {str(index): {"vid": "1", "xy": []} | entry for index, entry in enumerate(entries)},
    }


def export_study(study, format_name, **overrides):
    output_directory = study.root.with_name(f"{study.root.name}-{format_name}")
    chimpbench.export(input=study.root, format=format_name, out=output_directory, **overrides)
    return output_directory


@pytest.mark.parametrize(
    ("pixel_aspect", "rotation", "expected"),
    [
        (Fraction(4, 3), 0, (60, 20, 84, 60)),
        (Fraction(3, 4), 0, (80, 15, 112, 45)),
        (Fraction(4, 3), 90, (80, 15, 112, 45)),
    ],
)
def test_via_measures_anamorphic_video_in_display_pixels(import_harness, pixel_aspect, rotation, expected):
    import_harness.write_video("v.mp4", 10, pixel_aspect=pixel_aspect, rotation=rotation)
    regions = [[2, 80, 20, 32, 40], [7, 80, 20, 112, 20, 112, 60]]
    entries = [{"z": [index / 5], "xy": xy, "av": {"1": "ape"}} for index, xy in enumerate(regions)]
    import_harness.write("via.json", make_via_project({"1": {"aname": "label", "type": 1}}, *entries))
    study = import_harness.load_study()
    assert get_boxes(study) == [("ape", *expected)] * 2
    exported = json.loads((export_study(study, "via") / "via_project.json").read_text())
    assert [entry["xy"] for entry in exported["metadata"].values()] == regions


def test_via_checkbox_gives_one_event_for_each_option(import_harness):
    attributes = {"1": {"aname": "behaviour", "type": 2, "options": {"0": "drum", "1": "hoot, loud"}}}
    import_harness.write("via.json", make_via_project(attributes, {"z": [1, 2], "av": {"1": "0,1"}}))
    assert get_events(import_harness.load_study()) == [("v.mp4", 1, 2, "drum"), ("v.mp4", 1, 2, "hoot, loud")]


def test_via_2_checkbox_gives_one_box_for_each_option(import_harness):
    region = {
        "shape_attributes": {"name": "rect", "x": 1, "y": 2, "width": 3, "height": 4},
        "region_attributes": {"label": {"ape": True, "infant": True, "bear": False}},
    }
    import_harness.write("via.json", {"a": {"filename": "a.jpg", "regions": [region]}})
    assert get_boxes(import_harness.load_study()) == [("ape", 1, 2, 4, 6), ("infant", 1, 2, 4, 6)]


def test_via_file_attribute_is_not_a_label_and_skipped_segment_is_unreviewed(import_harness):
    attributes = {"1": {"aname": "behaviour", "type": 1}, "2": {"aname": "weather", "type": 1}}
    entries = [{"z": times, "av": {"1": "drum"}} for times in ([1, 2], [4, 5, 6])]
    import_harness.write("via.json", make_via_project(attributes, *entries, {"z": [], "av": {"2": "rain"}}))
    study = import_harness.load_study()
    assert get_events(study) == [("v.mp4", 1, 2, "drum")]
    assert get_reviewed(study) == [("v.mp4", 0, 4, "drum"), ("v.mp4", 6, None, "drum")]


def test_chimpact_switches_behaviour_midway_between_keyframes(import_harness):
    images = [{"id": index, "file_name": f"{index:06d}.jpg"} for index in range(3)]
    annotations = [
        {"image_id": index, "bbox_id": 0, "bbox": [1, 1, 20, 20], "behaviors": [behaviour]}
        for index, behaviour in enumerate([2, 20, 2])
    ]
    import_harness.write("clip.json", {"images": images, "annotations": annotations})
    assert get_rows(import_harness.load_study().events, "start end label") == [
        (0, 0.24, "resting"),
        (0.24, 0.64, "touching"),
        (0.64, 1.2, "resting"),
    ]


def test_mot_sequence_info_has_the_keys_that_cvat_requires(import_harness):
    import_harness.write("v.txt", "301,1,10,10,20,20,1,1,1\n")
    study = import_harness.load_study("fps=29.97")
    directory = export_study(study, "mot", fps=29.97, size="160x120")
    parser = configparser.ConfigParser()
    parser.read(directory / "v/seqinfo.ini")
    assert dict(parser["Sequence"]) == {
        "name": "v",
        "imdir": "img1",
        "framerate": "30",
        "seqlength": "301",
        "imwidth": "160",
        "imheight": "120",
        "imext": ".jpg",
    }
    assert get_boxes(import_harness.load_study(annotations=directory), "time") == get_boxes(study, "time")


@pytest.mark.parametrize(
    ("format_name", "file", "expected_kinds"),
    [
        ("coco", "a.jpg", ["crowd", "difficult"]),
        ("coco", "v.mp4", ["crowd", "difficult"]),
        ("labelme", "a.jpg", ["crowd", "difficult"]),
        ("via", "a.jpg", ["crowd", "difficult"]),
        ("via", "v.mp4", ["crowd", "difficult"]),
        ("megadetector", "a.jpg", ["difficult"] * 2),
        ("mot", "v.mp4", ["difficult"] * 2),
    ],
)
def test_ignore_regions_survive_export_and_import(import_harness, format_name, file, expected_kinds):
    is_still = file.endswith(".jpg")
    write_media = import_harness.write_image if is_still else import_harness.write_video
    boxed_file = write_media(file).as_posix()
    regions_only_file = write_media(f"only-regions-{file}").as_posix()
    common_fields = {"label": "ape", "y1": 10, "x2": 90, "y2": 50, "time": None if is_still else 0.2}
    regions = {"file": [boxed_file, regions_only_file], "x1": [60, 70], "kind": ["", "difficult"]}
    study = Study(
        import_harness.root / "original",
        pd.DataFrame({"file": [boxed_file, regions_only_file]}),
        boxes=pd.DataFrame([{"file": boxed_file, "x1": 10} | common_fields]),
        ignore_regions=pd.DataFrame(regions | common_fields),
    )
    study.save()
    imported = import_harness.load_study(annotations=export_study(study, format_name))
    assert get_boxes(imported) == get_boxes(study)
    columns = "file x1 y1 x2 y2 time"
    assert sorted(get_rows(imported.ignore_regions, columns)) == sorted(
        get_rows(study.ignore_regions, columns)
    )
    assert list(imported.ignore_regions.sort_values("x1")["kind"]) == expected_kinds
