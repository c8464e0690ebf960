"""Skipped, ignorable, duplicated and model-generated objects must not become reviewed ground truth."""

import pytest

from chimpbench.study.detection_annotations import DetectionAnnotations
from tests.helpers.import_harness import count_skipped, get_boxes, get_events, get_reviewed, get_rows

APE = ("ape", 10, 10, 40, 40)


def get_regions(study, extra_columns=""):
    return get_rows(study.ignore_regions, f"label x1 y1 x2 y2 kind {extra_columns}")


def get_training_files(study, classes=("ape",)):
    annotations = DetectionAnnotations(study, list(classes), ["full"])
    return [file for file in annotations.files if annotations.select_training_frames(file, 0, 1)]


def make_coco(*annotations, names=("a.jpg", "b.jpg")):
    """Return a COCO document with an ape in image 0, and `annotations` in image 1."""
    ape = {"image_id": 0, "category_id": 1, "bbox": [10, 10, 30, 30]}
    return {
        "categories": [{"id": 1, "name": "ape"}],
        "images": [{"id": index, "file_name": name} for index, name in enumerate(names)],
        "annotations": [ape, *({"image_id": 1, "category_id": 1} | fields for fields in annotations)],
    }


def make_labelme(name, *shapes, **document):
    rectangle = {"label": "ape", "shape_type": "rectangle", "points": [[10, 10], [40, 40]]}
    return {"imagePath": name, "shapes": [rectangle | shape for shape in shapes]} | document


def make_voc(name, body):
    return f"<annotation><filename>{name}</filename><object><name>ape</name>{body}</object></annotation>"


def make_via_image(name, shape, **attributes):
    region = {"shape_attributes": shape, "region_attributes": {"label": "ape"} | attributes}
    return {name: {"filename": name, "regions": [region]}}


def make_cvat_images(shape):
    first = f'<image name="a.jpg"><box label="ape" {CVAT_CORNERS}/></image>'
    return f'<annotations>{first}<image name="b.jpg">{shape}</image></annotations>'


def make_cvat_track(track, frames, attributes="", content=""):
    shapes = [
        f'<box frame="{frame}" outside="{int(frame == frames.stop)}" {CVAT_CORNERS}>{content}</box>'
        for frame in range(frames.start, frames.stop + 1)
    ]
    return f'<track id="{track}" label="ape" {attributes}>{"".join(shapes)}</track>'


def write_cvat_video(import_harness, *tracks):
    task = "<meta><task><mode>interpolation</mode><source>v.mp4</source></task></meta>"
    import_harness.write("annotations.xml", f"<annotations>{task}{''.join(tracks)}</annotations>")


CVAT_CORNERS = 'xtl="10" ytl="10" xbr="40" ybr="40"'
VOC_BOX = "<bndbox><xmin>10</xmin><ymin>10</ymin><xmax>40</xmax><ymax>40</ymax></bndbox>"
VIA_RECTANGLE = {"name": "rect", "x": 10, "y": 10, "width": 30, "height": 30}
VIA_APE = make_via_image("a.jpg", VIA_RECTANGLE)
LABELME_APE = {"a.json": make_labelme("a.jpg", {})}
VOC_APE = {"a.xml": make_voc("a.jpg", VOC_BOX)}

UNBOXED_CASES = {
    "coco": {"c.json": make_coco({})},
    "coco crowd mask": {"c.json": make_coco({"iscrowd": 1, "segmentation": {"counts": "0"}})},
    "coco crowd without area": {"c.json": make_coco({"iscrowd": 1, "bbox": [5, 5, 0, 0]})},
    "voc": VOC_APE | {"b.xml": make_voc("b.jpg", "")},
    "labelme point": LABELME_APE | {"b.json": make_labelme("b.jpg", {"shape_type": "point"})},
    "labelme flag": LABELME_APE | {"b.json": make_labelme("b.jpg", flags={"ape": True})},
    "cvat points": {"c.xml": make_cvat_images('<points label="ape" points="1,1"/>')},
    "cvat tag": {"c.xml": make_cvat_images('<tag label="ape"/>')},
    "via point": {"v.json": VIA_APE | make_via_image("b.jpg", {"name": "point"})},
}
IGNORABLE_CASES = {
    "coco iscrowd": ({"c.json": make_coco({"iscrowd": 1, "bbox": [10, 10, 30, 30]})}, "ape", "crowd"),
    "coco ignore": ({"c.json": make_coco({"ignore": 1, "bbox": [10, 10, 30, 30]})}, "ape", "difficult"),
    "voc": (VOC_APE | {"b.xml": make_voc("b.jpg", f"<difficult>1</difficult>{VOC_BOX}")}, "ape", "difficult"),
    "labelme label": (LABELME_APE | {"b.json": make_labelme("b.jpg", {"label": "__ignore__"})}, "", "crowd"),
    "labelme flag": (
        LABELME_APE | {"b.json": make_labelme("b.jpg", {"flags": {"difficult": True, "occluded": True}})},
        "ape",
        "difficult",
    ),
    "cvat": (
        {
            "c.xml": make_cvat_images(
                f'<box label="ape" {CVAT_CORNERS}><attribute name="is_crowd">true</attribute></box>'
            )
        },
        "ape",
        "crowd",
    ),
    "via": ({"v.json": VIA_APE | make_via_image("b.jpg", VIA_RECTANGLE, ignore="yes")}, "ape", "difficult"),
}


@pytest.mark.parametrize("case", UNBOXED_CASES)
def test_object_without_box_leaves_image_unreviewed(import_harness, case):
    for name, content in UNBOXED_CASES[case].items():
        import_harness.write(name, content)
    study = import_harness.load_study()
    assert get_boxes(study) == [APE]
    assert get_training_files(study) == ["a.jpg"]


@pytest.mark.parametrize("case", IGNORABLE_CASES)
def test_ignorable_object_becomes_ignore_region(import_harness, case):
    files, label, kind = IGNORABLE_CASES[case]
    for name, content in files.items():
        import_harness.write(name, content)
    study = import_harness.load_study()
    assert get_boxes(study) == [APE]
    assert get_regions(study, "file") == [(label, *APE[1:], kind, "b.jpg")]
    assert get_training_files(study) == ["a.jpg", "b.jpg"]


def test_keypoint_of_another_label_keeps_image_reviewed(import_harness):
    import_harness.write("a.json", make_labelme("a.jpg", {}, {"label": "nose", "shape_type": "point"}))
    assert get_training_files(import_harness.load_study()) == ["a.jpg"]


def test_ignore_regions_follow_label_options(import_harness):
    import_harness.write("c.json", make_coco({"iscrowd": 1, "bbox": [10, 10, 30, 30]}))
    assert get_regions(import_harness.load_study("rename_labels=[ape=pan]")) == [("pan", *APE[1:], "crowd")]
    assert import_harness.load_study("drop_labels=[ape]").ignore_regions is None


def test_add_keeps_ignore_regions_of_both_imports(import_harness):
    crowd = {"iscrowd": 1, "bbox": [10, 10, 30, 30]}
    output_directory = import_harness.root / "study"
    import_harness.run(annotations=import_harness.write("first.json", make_coco(crowd)), out=output_directory)
    second = import_harness.write("second.json", make_coco(crowd, names=("c.jpg", "d.jpg")))
    study = import_harness.load_study(annotations=second, out=output_directory, add=True)
    assert list(study.ignore_regions["file"]) == ["b.jpg", "d.jpg"]


def test_unboxed_object_on_video_leaves_only_its_frame_unreviewed(import_harness):
    point = '<track id="1" label="ape"><points frame="2" outside="0" points="1,1"/></track>'
    write_cvat_video(import_harness, make_cvat_track(0, range(5)), point)
    annotations = DetectionAnnotations(import_harness.load_study("fps=25"), ["ape"], ["full"])
    frame_times = annotations.select_training_frames("v.mp4", 0.2, 0.04)
    assert list(frame_times) == pytest.approx([0, 0.04, 0.12, 0.16])


def test_cvat_stand_alone_shapes_review_only_their_frames(import_harness):
    shapes = make_cvat_track(0, range(1)), make_cvat_track(1, range(200, 201))
    write_cvat_video(import_harness, *shapes)
    assert get_reviewed(import_harness.load_study("fps=25")) == [
        ("v.mp4", 0, 0.04, "ape"),
        ("v.mp4", 8, 8.04, "ape"),
    ]
    write_cvat_video(
        import_harness, *shapes, make_cvat_track(2, range(25, 30)), make_cvat_track(3, range(45, 50))
    )
    assert sorted(get_rows(import_harness.load_study("fps=25").reviewed, "start end")) == [
        (0, 0.04),
        (1, 2),
        (8, 8.04),
    ]


def test_cvat_automatic_shapes_are_model_output(import_harness):
    write_cvat_video(import_harness, make_cvat_track(0, range(5), 'source="auto"'))
    assert set(import_harness.load_study("fps=25").reviewed["source"]) == {"model"}
    import_harness.write(
        "annotations.xml", make_cvat_images(f'<box label="ape" source="auto" {CVAT_CORNERS}/>')
    )
    assert get_rows(import_harness.load_study().reviewed, "file source") == [
        ("a.jpg", "full"),
        ("b.jpg", "model"),
    ]


def test_cvat_checkbox_attribute_is_behaviour_with_its_name(import_harness):
    attribute = '<attribute name="drumming">{}</attribute>'
    write_cvat_video(
        import_harness,
        make_cvat_track(0, range(5), content=attribute.format("true")),
        make_cvat_track(1, range(5, 10), content=attribute.format("false")),
    )
    assert get_events(import_harness.load_study("fps=25", "behaviour_attribute=drumming")) == [
        ("v.mp4", 0, 0.2, "drumming")
    ]


def test_mot_flagged_rows_become_ignore_regions(import_harness):
    import_harness.write(
        "v/gt/gt.txt", "1,1,10,10,30,30,1,1,1\n2,2,10,10,30,30,0,1,1\n2,3,50,10,30,30,0,8,1\n"
    )
    assert get_regions(import_harness.load_study("fps=25"), "time") == [
        ("1", *APE[1:], "zero_marked", 0.04),
        ("", 50, 10, 80, 40, "difficult", 0.04),
    ]


def test_mot_detections_without_scores_are_model_output(import_harness):
    import_harness.write("v/det/det.txt", "1,-1,10,10,30,30,1,-1,-1,-1\n")
    assert list(import_harness.load_study("fps=25").reviewed["source"]) == ["model"]


@pytest.mark.parametrize(
    "text",
    [
        '"","V1","V2","V3","V4","V5","V6"\n"1",26,3,10,10,30,30\n',
        '"V1";"V2";"V3";"V4";"V5";"V6"\n26;3;10,0;10;30;30\n',
        "X1,X2,X3,X4,X5,X6\n26,3,10,10,30,30\n",
    ],
)
def test_mot_saved_from_r_is_imported(import_harness, text):
    import_harness.write("v.csv", text)
    assert get_boxes(import_harness.load_study("fps=25", "default_label=ape"), "time track") == [
        (*APE, 1, "3")
    ]


def test_yolo_pose_prediction_keeps_its_score(import_harness):
    import_harness.write("data.yaml", "names: [ape]\nkpt_shape: [2, 3]\n")
    import_harness.write("labels/a.txt", "0 0.25 0.25 0.3 0.3 0.2 0.2 1 0.3 0.3 1 0.7\n")
    study = import_harness.load_study("size=100x100")
    assert get_boxes(study, "score") == [(*APE, 0.7)]
    assert list(study.reviewed["source"]) == ["model"]


def write_megadetector(import_harness, detector_info, scores, copy_count=1):
    detections = [{"category": "1", "conf": score, "bbox": [0.1, 0.1, 0.3, 0.3]} for score in scores]
    images = [{"file": "a.jpg", "width": 100, "height": 100, "detections": detections}] * copy_count
    import_harness.write(
        "md.json", {"info": detector_info, "detection_categories": {"1": "ape"}, "images": images}
    )


@pytest.mark.parametrize(
    ("detector_info", "expected"),
    [
        ({"detector_metadata": {"typical_detection_threshold": 0.3}}, [0.9, 0.3]),
        ({}, [0.9, 0.3, 0.25]),
        ({"detector": "md_v4.1.0.pb"}, [0.9]),
    ],
)
def test_megadetector_boxes_below_threshold_are_not_targets(import_harness, detector_info, expected):
    scores = [0.9, 0.3, 0.25, 0.006]
    write_megadetector(import_harness, detector_info, scores)
    study = import_harness.load_study()
    assert list(study.boxes["score"]) == expected
    assert list(study.ignore_regions["score"]) == scores[len(expected) :]
    assert list(import_harness.load_study("min_score=0").boxes["score"]) == scores


def test_megadetector_repeated_entry_is_read_once(import_harness):
    write_megadetector(import_harness, {}, [0.9], copy_count=2)
    assert get_boxes(import_harness.load_study()) == [APE]


def test_same_box_in_two_formats_is_imported_once(import_harness):
    import_harness.write(
        "a.json", make_labelme("a.jpg", {"points": [[10.4, 9.6], [40, 40]]}, {"label": "head"})
    )
    import_harness.write("a.xml", make_voc("a.jpg", VOC_BOX))
    assert sorted(import_harness.load_study().boxes["label"]) == ["ape", "head"]


def test_two_annotators_of_one_object_are_rejected(import_harness):
    import_harness.write("first.json", make_labelme("a.jpg", {}))
    import_harness.write("second.json", make_labelme("a.jpg", {"points": [[13, 12], [44, 41]]}))
    message = import_harness.get_error_message()
    assert all(expected_text in message for expected_text in ("first.json", "second.json", "annotations="))


def test_box_repeated_in_one_file_is_imported_once(import_harness):
    import_harness.write("a.json", make_labelme("a.jpg", {}, {}))
    result = import_harness.run()
    assert get_boxes(result.study) == [APE]
    assert count_skipped(result, "the same as") == 1


def test_coco_image_annotated_under_two_ids_is_rejected(import_harness):
    import_harness.write("c.json", make_coco({"bbox": [12, 12, 30, 30]}, names=("a.jpg", "a.jpg")))
    assert "image ids 0 and 1" in import_harness.get_error_message()


def write_camtrap(import_harness, *observations):
    import_harness.write("deployments.csv", "deploymentID\nd\n")
    media = [f"{name[0]},d,2012-01-31T23:00:00+01:00,{name}\n" for name in ("a.jpg", "b.jpg", "v.mp4")]
    import_harness.write("media.csv", "mediaID,deploymentID,timestamp,filePath\n" + "".join(media))
    header = "observationID,observationLevel,observationType,scientificName,bboxX,bboxY,bboxWidth,bboxHeight,"
    header += "mediaID,count,classificationMethod,classificationProbability,eventStart,eventEnd\n"
    lines = [
        f"{index},media,animal,ape,0.1,0.1,0.3,0.3,{fields}\n" for index, fields in enumerate(observations)
    ]
    import_harness.write("observations.csv", header + "".join(lines))


def test_camtrap_prefers_human_observations_and_reads_groups_as_crowds(import_harness):
    write_camtrap(import_harness, "a,1,machine,0.8,,", "a,1,human,1,,", "b,3,human,NA,,")
    study = import_harness.load_study("size=100x100")
    assert get_boxes(study, "score") == [(*APE, None)]
    assert get_regions(study, "file") == [(*APE, "crowd", "b.jpg")]
    assert get_training_files(study) == ["a.jpg", "b.jpg"]


def test_camtrap_source_is_decided_for_each_media_file(import_harness):
    write_camtrap(import_harness, "a,1,machine,0.8,,", "b,1,human,1,,")
    assert get_rows(import_harness.load_study("size=100x100").reviewed, "file source") == [
        ("a.jpg", "model"),
        ("b.jpg", "full"),
    ]


def test_camtrap_box_on_video_does_not_make_it_negative(import_harness):
    write_camtrap(import_harness, "v,1,human,,2012-01-31T22:00:05Z,2012-01-31T22:00:09Z")
    assert get_events(import_harness.load_study("size=100x100")) == [("v.mp4", 5, 9, "ape")]
    write_camtrap(import_harness, "v,1,machine,,2012-01-31T22:00:05Z,2012-01-31T22:00:05Z")
    assert get_reviewed(import_harness.load_study("size=100x100"), "source") == [
        ("v.mp4", 5, 5.001, "ape", "model")
    ]


def test_camtrap_time_that_lost_its_utc_offset_is_rejected(import_harness):
    write_camtrap(import_harness, "v,1,human,,2012-01-31 22:00:05,2012-01-31 22:00:09")
    message = import_harness.get_error_message("size=100x100")
    assert all(expected_text in message for expected_text in ("observations.csv line 2", "UTC offset"))
