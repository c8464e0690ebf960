"""Import of each bounding-box format."""

import base64
import json

import pytest
from PIL import ExifTags, Image

import chimpbench
from tests.helpers.import_harness import (
    count_skipped,
    count_warnings,
    get_boxes,
    get_events,
    get_reviewed,
    get_rows,
)

VIA_REGION = {
    "shape_attributes": {"name": "rect", "x": 10, "y": 20, "width": 30, "height": 40},
    "region_attributes": {"kind": {"ape": True}},
}


@pytest.mark.parametrize(
    "document",
    [
        {
            "a.jpg99": {"filename": "a.jpg", "regions": {"0": VIA_REGION}},
            "b": {"filename": "b.jpg", "regions": {}},
        },
        {
            "a.jpg99": {"filename": "a.jpg", "regions": [VIA_REGION]},
            "b": {"filename": "b.jpg", "regions": []},
        },
        {
            "_via_img_metadata": {
                "a": {"filename": "a.jpg", "regions": [VIA_REGION]},
                "b": {"filename": "b.jpg", "regions": []},
            }
        },
    ],
)
def test_via_versions_agree_and_image_without_regions_is_unreviewed(import_harness, document):
    import_harness.write("via.json", document)
    study = import_harness.load_study()
    assert get_boxes(study) == [("ape", 10, 20, 40, 60)]
    assert (study.files, get_reviewed(study)) == (["a.jpg", "b.jpg"], [("a.jpg", None, None, "")])


def test_via_3_resolves_views_and_options(import_harness):
    attributes = {
        "1": {"aname": "doing", "type": 4, "options": {"7": "cracking"}},
        "2": {"aname": "part", "type": 1},
    }
    entries = {
        "m": {"vid": "5", "z": [1, 2], "xy": [], "av": {"1": "7"}},
        "n": {"vid": 5, "z": [1.5], "xy": [3, 50, 50, 10], "av": {"2": "head"}},
        "o": {"vid": "5", "z": [1.5], "xy": [1, 5, 5], "av": {"2": "nose"}},
    }
    files = {"1": {"fname": "unopened.mp4"}, "2": {"fname": "a.mp4"}}
    import_harness.write(
        "via.json",
        {"attribute": attributes, "file": files, "view": {"5": {"fid_list": [2]}}, "metadata": entries},
    )
    result = import_harness.run()
    assert (get_events(result.study), get_boxes(result.study, "time")) == (
        [("a.mp4", 1, 2, "cracking")],
        [("head", 40, 40, 60, 60, 1.5)],
    )
    assert (count_skipped(result, "no area"), set(result.study.reviewed["file"])) == (1, {"a.mp4"})


def make_labelme(*shapes, **document):
    keys = ("label", "shape_type", "points", "group_id")
    return {
        "imagePath": "..\\media\\a.jpg",
        "shapes": [dict(zip(keys, shape, strict=False)) for shape in shapes],
    } | document


def test_labelme_merges_grouped_polygons_and_sorts_corners(import_harness):
    import_harness.write_image("a.jpg")
    rings = [("arm", None, [[1, 1], [5, 1], [5, 5]], 0), ("arm", "polygon", [[7, 7], [9, 7], [9, 9]], 0)]
    import_harness.write(
        "a.json",
        make_labelme(
            *rings, ("head", "rectangle", [[30, 40], [10, 20]], 0), ("tail", "line", [[0, 0], [3, 3]])
        ),
    )
    result = import_harness.run()
    assert get_boxes(result.study, "polygon group_id") == [
        ("arm", 1, 1, 9, 9, "1 1 5 1 5 5|7 7 9 7 9 9", "0"),
        ("head", 10, 20, 30, 40, "", "0"),
    ]
    assert count_skipped(result) == 2


def test_labelme_embedded_image_is_saved(import_harness, tmp_path):
    Image.new("RGB", (50, 50)).save(tmp_path / "inside.png")
    image_bytes = (tmp_path / "inside.png").read_bytes()
    import_harness.write(
        "a.json",
        make_labelme(
            ("ape", "rectangle", [[1, 1], [5, 5]]), imageData=base64.b64encode(image_bytes).decode()
        ),
    )
    study = import_harness.load_study()
    assert study.path(study.files[0]).read_bytes() == image_bytes


def test_boxes_are_validated_against_exif_rotated_image_size(import_harness):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate 90 degrees clockwise
    import_harness.write_image("a.jpg", (160, 120), exif=exif)
    import_harness.write(
        "a.json", make_labelme(("ape", "rectangle", [[100, 0], [120, 150]]), imageWidth=120, imageHeight=160)
    )
    assert get_boxes(import_harness.load_study()) == [("ape", 100, 0, 120, 150)]
    import_harness.write_image("a.jpg", (60, 80))
    assert "resized or turned" in import_harness.get_error_message()


def test_coco_categories_keep_their_names_through_export(import_harness):
    names = {0: "head", 7: "arm", 90: "body"}
    annotations = [{"image_id": 0, "category_id": key, "bbox": [key, 2, 3, 4]} for key in names]
    annotations.append({"image_id": 0, "category_id": 0, "bbox": [1, 1, 9, 9], "iscrowd": 1})
    categories = [{"id": key, "name": name} for key, name in names.items()]
    import_harness.write(
        "c.json",
        {"images": [{"id": 0, "file_name": "a.jpg"}], "annotations": annotations, "categories": categories},
    )
    result = import_harness.run()
    (path,) = chimpbench.export(
        input=result.study.root, format="coco", out=import_harness.root / "coco"
    ).files
    document = json.loads(path.read_text())
    names_by_id = {category["id"]: category["name"] for category in document["categories"]}
    exported_names = {
        annotation["bbox"][0]: names_by_id[annotation["category_id"]]
        for annotation in document["annotations"]
        if not annotation["iscrowd"]
    }
    assert exported_names == names
    assert count_skipped(result, "crowd") == 1


def test_voc_reads_objects_and_parts(import_harness):
    import_harness.write_image("renamed.jpg")
    box = "<bndbox><xmin>1.5</xmin><ymin>2</ymin><xmax>{}</xmax><ymax>40</ymax></bndbox>"
    part = f"<part><name>head</name>{box.format(9)}</part>"
    import_harness.write(
        "renamed.xml",
        f"<annotation><filename>old.jpg</filename>"
        f"<object>{part}<name>ape</name>{box.format(30)}</object></annotation>",
    )
    assert get_boxes(import_harness.load_study()) == [("ape", 1.5, 2, 30, 40), ("head", 1.5, 2, 9, 40)]


def test_yolo_clips_boxes_and_distinguishes_empty_from_missing_label_files(import_harness):
    for name in ("train/images/a.jpg", "valid/images/a.jpg", "valid/images/b.jpg"):
        import_harness.write_image(name)
    import_harness.write("data.yaml", "names: [no, '01']\n")
    import_harness.write("train/labels/a.txt", "0 0.5 0.5 1.02 0.6\n1 0.1 0.1 0.2 0.1 0.2 0.4\n")
    import_harness.write("valid/labels/a.txt", "")
    result = import_harness.run()
    assert get_boxes(result.study, "polygon") == [
        ("no", 0, 20, 200, 80, ""),
        ("01", 20, 10, 40, 40, "20 10 40 10 40 40"),
    ]
    assert count_warnings(result, "clipped") == 1
    assert get_rows(result.study.recordings, "file split") == [
        ("a.jpg", "train"),
        ("a.jpg", "val"),
        ("b.jpg", ""),
    ]
    assert len(result.study.reviewed) == 2
    import_harness.write("valid/labels/a.txt", "0 100 50 20 20\n2 0.5 0.5 0.1 0.1\n")
    assert [line.split(": ")[0][-6:] for line in import_harness.get_error_message().splitlines()] == [
        "line 1",
        "line 2",
    ]


def test_cvat_track_times_come_from_video_timestamps(import_harness):
    import_harness.write_video("a.mp4", 4, ticks=[0, 5, 10, 11])
    shape = '<box frame="{}" outside="{}" xtl="1" ytl="2" xbr="3" ybr="4">'
    shape += '<attribute name="Doing">eat</attribute></box>'
    track = f'<track id="4" label="ape">{shape.format(1, 0)}{shape.format(2, 0)}{shape.format(3, 1)}</track>'
    import_harness.write(
        "annotations.xml",
        f"<annotations><meta><task><source>a.mp4</source></task></meta>{track}</annotations>",
    )
    study = import_harness.load_study("behaviour_attribute=Doing")
    assert get_rows(study.boxes, "time frame track") == [(0.2, "1", "4"), (0.4, "2", "4")]
    assert get_events(study, "track") == [("a.mp4", 0.2, 0.44, "eat", "4")]


def test_cvat_reads_images_and_rotated_boxes(import_harness):
    shape = '<box label="ape" xtl="40" ytl="45" xbr="60" ybr="55" rotation="90"/><tag label="rain"/>'
    import_harness.write(
        "a.xml", f'<annotations><image name="a.jpg">{shape}</image><image name="b.jpg"/></annotations>'
    )
    study = import_harness.load_study()
    assert (get_boxes(study), len(study.reviewed)) == ([("ape", 45, 40, 55, 60)], 2)


def test_mot_requires_frame_rate_and_reviews_only_boxes(import_harness):
    import_harness.write(
        "clip/gt/gt.txt", "1,3,10,20,30,40,1,1,1\n26,3,11,20,30,40,1,1,1\n26,4,11,20,30,40,0,1,1\n"
    )
    assert "fps=" in import_harness.get_error_message()
    result = import_harness.run("fps=25", "rename_labels=[1=ape]")
    assert get_boxes(result.study, "time track") == [
        ("ape", 10, 20, 40, 60, 0, "3"),
        ("ape", 11, 20, 41, 60, 1, "3"),
    ]
    assert (get_reviewed(result.study), count_skipped(result, "ignored")) == ([("clip", 0, 1.04, "ape")], 1)
    import_harness.write("clip/det/det.txt", "1,-1,10,20,30,40,0.9,-1,-1,-1\n")
    assert "Import only one" in import_harness.get_error_message("fps=25")


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("index", range(9))
def test_mot_inserted_empty_column_is_rejected(import_harness, index, separator):
    cells = "1,3,10,20,30,40,1,2,1".split(",")
    cells.insert(index, "")
    import_harness.write("clip/gt/gt.txt", separator.join(cells) + "\n")
    assert f"gt.txt line 1: column {index + 1} is empty" in import_harness.get_error_message("fps=25")


@pytest.mark.parametrize(
    ("last_cells", "expected_label"),
    [
        ("2,1", "ape"),
        ("2,1,", "ape"),
        ("2,", "ape"),
        ("2", "ape"),
        ("2.5,,", "unlabelled"),
        ("2,5,0", "unlabelled"),
    ],
    ids=["visibility", "extra empty column", "empty visibility", "no visibility", "world x", "world xyz"],
)
def test_mot_class_does_not_depend_on_visibility_column(import_harness, last_cells, expected_label):
    import_harness.write("clip/gt/labels.txt", "person\nape\n")
    import_harness.write("clip/gt/gt.txt", f"1,3,10,20,30,40,1,{last_cells}\n")
    assert get_boxes(import_harness.load_study("fps=25")) == [(expected_label, 10, 20, 40, 60)]


def test_megadetector_distinguishes_failed_empty_and_positive_images(import_harness):
    detection = {"category": "4", "conf": 0.9, "bbox": [0.1, 0.2, 0.5, 0.5]}
    images = [
        {"file": "x\\a.jpg", "detections": [detection, detection | {"conf": 0.1}], "failure": None},
        {"file": "x\\b.jpg", "detections": []},
        {"file": "x\\c.jpg", "failure": "unreadable"},
    ]
    import_harness.write("md.json", {"detection_categories": {"4": "animal"}, "images": images})
    result_without_size = import_harness.run()
    assert (
        count_skipped(result_without_size, "size is unknown"),
        list(result_without_size.study.reviewed["file"]),
    ) == (2, ["x/b.jpg"])
    for name in "abc":
        import_harness.write_image(f"{name}.jpg")
    study = import_harness.load_study("min_score=0.2")
    assert get_boxes(study, "score") == [("animal", 20, 20, 120, 70, 0.9)]
    assert get_rows(study.reviewed, "file source") == [("a.jpg", "model"), ("b.jpg", "model")]
    assert list(study.recordings["status"]) == ["", "", "failed"]
    import_harness.write(
        "md.json",
        [
            {
                "file": "a.jpg",
                "detections": [{"category": "animal", "confidence": 0.9, "bbox": [20, 20, 120, 70]}],
            }
        ],
    )
    assert get_boxes(import_harness.load_study(), "score") == get_boxes(study, "score")


def test_camtrap_dp_reads_boxes_events_and_metadata(import_harness):
    import_harness.write("deployments.csv", "deploymentID,locationID\nd,ridge\n")
    names = ("a.jpg", "b.jpg", "c.jpg", "v.mp4")
    import_harness.write(
        "media.csv",
        "mediaID,deploymentID,timestamp,filePath\n"
        + "".join(f"{name[0]},d,2012-01-31T23:00:00+01:00,{name}\n" for name in names),
    )
    import_harness.write(
        "observations.csv",
        "observationID,deploymentID,mediaID,observationLevel,observationType,scientificName,"
        "bboxX,bboxY,bboxWidth,bboxHeight,eventStart,eventEnd\n"
        "1,d,a,media,animal,Pan,0.1,0.2,0.5,0.5,,\n2,d,b,media,blank,NA,NA,NA,NA,NA,,\n3,d,c,media,animal,Pan,,,,,,\n"
        "4,d,,event,animal,Pan,,,,,,\n5,d,v,media,animal,Pan,,,,,2012-01-31T22:00:05Z,2012-01-31T22:00:09Z\n",
    )
    study = import_harness.load_study("size=200x100")
    assert (get_boxes(study), get_events(study)) == ([("Pan", 20, 20, 120, 70)], [("v.mp4", 5, 9, "Pan")])
    assert list(study.reviewed["file"]) == ["a.jpg", "b.jpg", "v.mp4"]
    assert get_rows(study.recordings, "site year observed")[2] == ("ridge", "2012", "Pan")


def test_panaf_frames_count_from_one_and_behaviours_become_events(import_harness):
    def make_frame(frame_id, behaviour):
        return {
            "frame_id": frame_id,
            "detections": [
                {"bbox": [1, 2, 30, 40], "ape_id": 0, "species": "gorilla", "behaviour": behaviour}
            ],
        }

    import_harness.write(
        "v.json",
        {
            "video": "v",
            "annotations": [
                make_frame(index, "walking" if index <= 12 else "sitting") for index in range(1, 25)
            ],
        },
    )
    study = import_harness.load_study()
    assert get_boxes(study, "time track")[12] == ("gorilla", 1, 2, 30, 40, 0.5, "0")
    assert get_events(study, "track") == [("v", 0, 0.5, "walking", "0"), ("v", 0.5, 1, "sitting", "0")]


def test_chimpact_keyframes_are_ten_frames_apart(import_harness):
    images = [{"id": 70 + index, "file_name": f"clip/{index:06d}.jpg"} for index in (0, 1, 3)]
    annotations = [
        {"image_id": 70 + index, "bbox": [1, 2, 3, 4], "bbox_id": 6, "behaviors": behaviour_ids}
        for index, behaviour_ids in [(0, [2, 7]), (1, [2]), (3, [2])]
    ]
    import_harness.write("clip.json", {"images": images, "annotations": annotations, "categories": []})
    study = import_harness.load_study()
    assert list(study.boxes["time"]) == [0, 0.4, 1.2]
    assert get_events(study) == [
        ("clip", 0, 0.24, "grooming"),
        ("clip", 0, 0.8, "resting"),
        ("clip", 1.2, 1.6, "resting"),
    ]
    assert get_reviewed(study)[:2] == [("clip", 0, 0.8, ""), ("clip", 1.2, 1.6, "")]
