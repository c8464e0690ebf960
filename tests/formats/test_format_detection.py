"""Each format, and each of its dialects, is detected and read from a minimal generated fixture."""

import json

import pytest

from chimpbench.formats.registry import READERS, RECORDING_FORMATS
from tests.formats.test_table import save_workbook
from tests.helpers.import_harness import RAVEN, get_boxes, get_events

EXPECTED_EVENT = ("a.wav", 1, 2, "hoot")
EXPECTED_BOX = ("ape", 20, 10, 60, 50)

EAF = """<ANNOTATION_DOCUMENT><TIME_ORDER>
<TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="1000"/><TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="2000"/>
</TIME_ORDER><TIER TIER_ID="calls"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">
<ANNOTATION_VALUE>hoot</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER></ANNOTATION_DOCUMENT>"""
SHORT_TEXTGRID = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n60\n<exists>\n1\n'
    '"IntervalTier"\n"calls"\n0\n60\n3\n0\n1\n""\n1\n2\n"hoot"\n2\n60\n""\n'
)
SONIC_VISUALISER_SESSION = (
    '<sv><data><model type="wavefile" file="/field/a.wav" sampleRate="1000"/>'
    '<model sampleRate="1000" dataset="0"/>'
    '<dataset id="0"><point frame="1000" duration="1000" label="hoot"/></dataset></data></sv>'
)
BORIS_PROJECT = {
    "behaviors_conf": {"0": {"code": "hoot", "type": "State event"}},
    "observations": {
        "o": {
            "type": "MEDIA",
            "file": {"1": ["a.wav"]},
            "events": [[1, "F1", "hoot", "", ""], [2, "F1", "hoot", "", ""]],
        }
    },
}
VOC = (
    "<annotation><object><name>ape</name><bndbox><xmin>20</xmin><ymin>10</ymin>"
    "<xmax>60</xmax><ymax>50</ymax></bndbox></object></annotation>"
)
COCO = {
    "categories": [{"id": 1, "name": "ape"}],
    "images": [{"id": 1, "file_name": "a.jpg"}],
    "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [[20, 10, 60, 10, 60, 50]]}],
}
MEGADETECTOR = {
    "detection_categories": {"1": "ape"},
    "images": [{"file": "a.jpg", "detections": [{"category": "1", "conf": 1, "bbox": [0.1, 0.1, 0.2, 0.4]}]}],
}
CAMTRAP_PACKAGE = {
    "datapackage.json": {
        "profile": "camtrap-dp-profile.json",
        "resources": [{"name": "observations", "path": "animals.csv"}],
    },
    "deployments.csv": "deploymentID\nd\n",
    "media.csv": "mediaID,deploymentID,timestamp,filePath\nm,d,2012-01-31T23:00:00Z,a.jpg\n",
    "animals.csv": "observationID,mediaID,observationLevel,observationType,scientificName,"
    "bboxX,bboxY,bboxWidth,bboxHeight\n1,m,media,animal,ape,0.1,0.1,0.2,0.4\n",
}
PANAF_DETECTION = {"bbox": [20, 10, 60, 50], "ape_id": 0, "species": "ape", "behaviour": "sitting"}
CHIMPACT = {
    "images": [{"id": 1, "file_name": "000000.jpg"}],
    "annotations": [{"image_id": 1, "bbox_id": 0, "bbox": [20, 10, 40, 40], "behaviors": []}],
}


def make_via_csv(**shape):
    cells = [json.dumps(value).replace('"', '""') for value in ({"site": "north"}, shape, {"label": "ape"})]
    header = "#filename,file_attributes,region_shape_attributes,region_attributes"
    return {"via.csv": f"{header}\na.jpg," + ",".join(f'"{cell}"' for cell in cells) + "\n"}


def make_labelme(shape_type, points):
    shape = {"label": "ape", "shape_type": shape_type, "points": points}
    return {"a.json": {"imagePath": "a.jpg", "shapes": [shape]}}


def make_cvat(tag, attributes):
    shape = f'<{tag} label="ape" {attributes}/>'
    return {"a.xml": f'<annotations><image name="a.jpg">{shape}</image></annotations>'}


# Each case maps file names to contents, and its name starts with the expected format.
EVENT_CASES = {
    "audacity": {"a.txt": "1→2→hoot\n"},
    "boris": {"p.boris": BORIS_PROJECT},
    "elan": {"a.eaf": EAF},
    "raven": {"a.txt": f"{RAVEN}→Species\n1→Spectrogram 1→1→1→2→hoot\n"},
    "sonic_visualiser xml": {"session.xml": SONIC_VISUALISER_SESSION},
    "table": {"a.csv": "start,end,label\n1,2,hoot\n"},
    "textgrid short": {"a.TextGrid": SHORT_TEXTGRID},
}
IMAGE_CASES = {
    "camtrap_dp descriptor": CAMTRAP_PACKAGE,
    "coco polygon": {"a.json": COCO},
    "cvat ellipse": make_cvat("ellipse", 'cx="40" cy="30" rx="20" ry="20"'),
    "cvat mask": make_cvat("mask", 'left="20" top="10" width="40" height="40"'),
    "cvat polygon": make_cvat("polygon", 'points="20,10;60,10;60,50"'),
    "labelme circle": make_labelme("circle", [[40, 30], [60, 30]]),
    "labelme mask": make_labelme("mask", [[20, 10], [60, 50]]),
    "megadetector": {"md.json": MEGADETECTOR},
    "via csv circle": make_via_csv(name="circle", cx=40, cy=30, r=20),
    "via csv ellipse": make_via_csv(name="ellipse", cx=40, cy=30, rx=20, ry=20),
    "via csv polygon": make_via_csv(name="polygon", all_points_x=[20, 60, 60], all_points_y=[10, 10, 50]),
    "via csv rectangle": make_via_csv(name="rect", x=20, y=10, width=40, height=40),
    "voc": {"a.xml": VOC},
    "yolo class list": {"classes.txt": "ape\n", "a.txt": "0 0.2 0.3 0.2 0.4\n"},
}
VIDEO_CASES = {
    "chimpact": {"a.json": CHIMPACT},
    "mot tracker output": {"a.txt": "1,7,20,10,40,40,0.9,-1,-1,-1\n"},
    "panaf": {"a.json": {"video": "a", "annotations": [{"frame_id": 1, "detections": [PANAF_DETECTION]}]}},
}


def import_case(import_harness, case, files, *overrides):
    """Import `files`, assert that the format of `case` was detected, and return the study."""
    for name, content in files.items():
        import_harness.write(name, content)
    result = import_harness.run(*overrides)
    assert list(result.formats) == [case.split()[0]]
    return result.study


def test_every_format_has_a_generated_fixture():
    format_names = {case.split()[0] for case in EVENT_CASES | IMAGE_CASES | VIDEO_CASES}
    # The formats that label whole recordings have test modules of their own.
    assert format_names == set(READERS) - RECORDING_FORMATS


@pytest.mark.parametrize("case", EVENT_CASES)
def test_event_format_is_detected_and_read(import_harness, case):
    import_harness.write_audio("a.wav")
    assert get_events(import_case(import_harness, case, EVENT_CASES[case])) == [EXPECTED_EVENT]


@pytest.mark.parametrize("case", IMAGE_CASES)
def test_image_format_is_detected_and_read(import_harness, case):
    import_harness.write_image("a.jpg", (200, 100))
    assert get_boxes(import_case(import_harness, case, IMAGE_CASES[case])) == [EXPECTED_BOX]


@pytest.mark.parametrize("case", VIDEO_CASES)
def test_video_format_is_detected_and_read(import_harness, case):
    overrides = "fps=25", "default_label=ape", "rename_labels=[chimpanzee=ape]"
    study = import_case(import_harness, case, VIDEO_CASES[case], *overrides)
    assert get_boxes(study, "time") == [(*EXPECTED_BOX, 0)]


def test_boris_tabular_workbook_is_detected_and_read(import_harness):
    rows = [
        ["Observation id", "o"],
        ["Player #1", "a.wav"],
        ["Time", "Media file path", "Total length", "Subject", "Behavior", "Status"],
        [1, "a.wav", 60, "F1", "hoot", "START"],
        [2, "a.wav", 60, "F1", "hoot", "STOP"],
    ]
    save_workbook(import_harness.annotations / "export.xlsx", events=rows)
    assert get_events(import_case(import_harness, "boris", {})) == [EXPECTED_EVENT]
