"""Each protocol's rule for ignore regions, through `import` and `evaluate`."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from trackeval.datasets import MotChallenge2DBox
from trackeval.metrics import CLEAR, HOTA, Identity

import chimpbench
from tests.helpers.detection import make_moving_track, write_box_study


def evaluate_files(directory, annotation_path, prediction_path, **import_overrides):
    for name, path in (("annotations", annotation_path), ("predictions", prediction_path)):
        chimpbench.import_annotations(annotations=path, out=directory / name, **import_overrides)
    return evaluate_studies(directory)


def evaluate_studies(directory):
    studies = {"data.root": directory / "annotations", "predictions": directory / "predictions"}
    return chimpbench.evaluate(studies, out=directory / "out").metrics


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_coco(path, annotations):
    document = {
        "info": {},
        "categories": [{"id": index, "name": name} for index, name in enumerate(["ape", "bear"])],
        "images": [{"id": index, "file_name": f"{index}.jpg"} for index in range(6)],
        "annotations": [
            {"id": index, "area": box["bbox"][2] * box["bbox"][3], "iscrowd": 0} | box
            for index, box in enumerate(annotations, start=1)
        ],
    }
    return write_file(path, json.dumps(document))


def make_boxes(lefts, **columns):
    lefts = np.array(lefts)
    coordinates = {"x1": lefts, "y1": 0, "x2": lefts + 100, "y2": 100}
    return pd.DataFrame({"file": "a.jpg", "label": "ape"} | coordinates | columns)


@pytest.mark.parametrize("seed", range(2))
def test_coco_ap_with_crowds_equals_pycocotools(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def draw_annotation(size):
        bbox = [*rng.integers(20, 200, 2).tolist(), size, size]
        return {"image_id": int(rng.integers(6)), "category_id": int(rng.integers(2)), "bbox": bbox}

    objects = [draw_annotation(50) for _ in range(30)]
    crowds = [draw_annotation(130) | {"iscrowd": 1} for _ in range(10)]
    shifted = [box | {"bbox": (box["bbox"] + rng.integers(-7, 8, 4)).tolist()} for box in objects * 2]
    predicted = [
        box | {"score": rng.random()} for box in [*shifted, *(draw_annotation(40) for _ in range(60))]
    ]
    paths = write_coco(tmp_path / "a/t.json", objects + crowds), write_coco(tmp_path / "a/p.json", predicted)
    metrics = evaluate_files(tmp_path, *paths)
    reference = COCOeval(*map(COCO, paths), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert [metrics["test/ap50_95"], metrics["test/ap50_coco"]] == pytest.approx(reference.stats[:2])


@pytest.mark.parametrize(
    ("kind", "region_label", "predicted_lefts", "expected_voc", "expected_coco"),
    [
        ("difficult", "ape", [0], 1, 1),  # a difficult object need not be found
        ("difficult", "ape", [500, 501, 0], 1, 0.5),  # only VOC ignores a second box on it
        ("crowd", "ape", [500, 501, 0], 1, 1),
        ("crowd", "", [500, 0], 1, 1),
        ("crowd", "bear", [500, 0], 0.5, 0.5),
        ("crowd", "ape", [545, 0], 1, 1),  # 55% inside, at an IoU of 0.38
        ("difficult", "ape", [545, 0], 0.5, 0.5),
    ],
)
def test_ap_follows_the_rule_of_each_kind(
    tmp_path, kind, region_label, predicted_lefts, expected_voc, expected_coco
):
    write_box_study(
        tmp_path / "annotations",
        make_boxes([0]),
        ignore_regions=make_boxes([500], kind=kind, label=region_label),
    )
    scores = np.linspace(0.9, 0.7, len(predicted_lefts))
    write_box_study(tmp_path / "predictions", make_boxes(predicted_lefts, score=scores))
    metrics = evaluate_studies(tmp_path)
    assert [metrics["test/ap50"], metrics["test/ap50_coco"]] == pytest.approx([expected_voc, expected_coco])


def test_only_voc_prefers_a_closer_difficult_object_to_a_true_box(tmp_path):
    write_box_study(
        tmp_path / "annotations", make_boxes([0]), ignore_regions=make_boxes([20], kind="difficult")
    )
    write_box_study(tmp_path / "predictions", make_boxes([15]))
    metrics = evaluate_studies(tmp_path)
    assert [metrics["test/ap50"], metrics["test/ap50_coco"]] == [0, 1]


def test_ap_ranks_detections_below_the_detectors_threshold(tmp_path):
    write_box_study(tmp_path / "annotations", make_boxes([0, 200]))
    low_score_boxes = make_boxes([200], score=0.05, kind="difficult")
    write_box_study(tmp_path / "predictions", make_boxes([0], score=0.9), ignore_regions=low_score_boxes)
    assert evaluate_studies(tmp_path)["test/ap50"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_tracking_metrics_with_ignored_rows_equal_trackeval(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame_count = 20
    # Flag and class: three targets, a distractor, a static person, a car and a zero-marked target.
    objects = [(1, 1), (1, 1), (1, 1), (0, 8), (0, 7), (0, 3), (0, 1)]
    true_lines = []
    predicted_lines = []
    for track, (flag, class_id) in enumerate(objects, start=1):
        start, speed = rng.uniform([100, -4], [250, 4])
        for frame in range(1, frame_count + 1):
            left = start + speed * frame
            true_lines.append(f"{frame},{track},{left:.2f},10,100,100,{flag},{class_id},1\n")
            if rng.random() < 0.85:
                track_id = track + 10 if frame > 10 + track else track
                predicted_left = left + rng.normal(0, 12)
                predicted_lines.append(f"{frame},{track_id},{predicted_left:.2f},10,100,100,1,-1,-1,-1\n")
    annotation_path = write_file(tmp_path / "gt/v/gt/gt.txt", "".join(true_lines))
    prediction_path = write_file(tmp_path / "trackers/mine/data/v.txt", "".join(predicted_lines))
    metrics = evaluate_files(tmp_path, annotation_path, prediction_path, fps=25, default_label="1")

    directories = {"GT_FOLDER": str(tmp_path / "gt"), "TRACKERS_FOLDER": str(tmp_path / "trackers")}
    dataset = MotChallenge2DBox(directories | {"SKIP_SPLIT_FOL": True, "SEQ_INFO": {"v": frame_count}})
    sequence = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("mine", "v"), "pedestrian")
    clear, identity, hota = (metric().eval_sequence(sequence) for metric in (CLEAR, Identity, HOTA))
    assert sequence["num_tracker_dets"] < len(predicted_lines)
    assert [metrics[f"test/{name}"] for name in ("mota", "false_boxes", "idf1", "hota")] == pytest.approx(
        [clear["MOTA"], clear["CLR_FP"], identity["IDF1"], hota["HOTA"].mean()]
    )


def test_tracked_box_inside_crowd_is_not_a_false_positive(tmp_path):
    ape = make_moving_track("1", range(5), 0)
    write_box_study(
        tmp_path / "annotations", ape, ignore_regions=make_moving_track("", range(4), 400, size=300)
    )
    write_box_study(tmp_path / "predictions", pd.concat([ape, make_moving_track("2", range(5), 500)]))
    assert evaluate_studies(tmp_path)["test/false_boxes"] == 1


@pytest.mark.parametrize("has_events", [False, True])
def test_memory_does_not_grow_with_the_time_of_a_box(tmp_path, has_events):
    ape = make_moving_track("1", [0, 1], 0).assign(time=[0, 1e6])
    events = pd.DataFrame({"file": ["v.mp4"], "start": 0, "end": 1, "label": "eat", "track": "1"})
    for name in ("annotations", "predictions"):
        write_box_study(tmp_path / name, ape, events=events if has_events else pd.DataFrame())
        write_file(tmp_path / name / "recordings.csv", "file,duration\nv.mp4,10\n")
    evaluate_studies(tmp_path)  # imports the modules, whose memory is not the subject
    tracemalloc.start()
    try:
        metrics = evaluate_studies(tmp_path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert metrics["test/ap50"] == 1
    assert peak_bytes < 8e6
