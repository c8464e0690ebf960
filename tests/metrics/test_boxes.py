import numpy as np
import pandas as pd
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from trackeval.metrics import CLEAR, HOTA, Identity

import chimpbench
from chimpbench.box_ops import cluster_points, compute_iou
from tests.helpers.detection import FPS, XYXY_COLUMNS, make_moving_track, simulate_detections, write_box_study


def evaluate_boxes(directory, ground_truth, predicted, files=None, **tables):
    files = files or list(ground_truth["file"].unique())
    studies = {
        "data.root": write_box_study(directory / "annotations", ground_truth, files, **tables),
        "predictions": write_box_study(directory / "predictions", predicted, files),
    }
    return chimpbench.evaluate(studies, out=directory / "out").metrics


def make_image_box(file, label="ape", x=0, **columns):
    row = {"file": file, "label": label, "x1": x, "y1": 0, "x2": x + 100, "y2": 100}
    return pd.DataFrame([row | columns])


def to_coco(boxes, files):
    annotations = []
    for annotation_id, row in enumerate(boxes.itertuples(), start=1):
        width = row.x2 - row.x1
        height = row.y2 - row.y1
        annotations.append(
            {"id": annotation_id, "image_id": files.index(row.file), "category_id": int(row.label)}
            | {"bbox": [row.x1, row.y1, width, height], "area": width * height, "iscrowd": 0}
            | {"score": getattr(row, "score", 1)}
        )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(len(files))],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(4))
def test_coco_ap_equals_pycocotools(tmp_path, seed):
    rng = np.random.default_rng(seed)
    files = [f"{index}.jpg" for index in range(8)]
    ground_truth = pd.concat(
        make_image_box(rng.choice(files[:-1]), str(rng.integers(2)), rng.uniform(0, 150), track="1")
        for _ in range(40)
    )
    predicted = pd.concat(
        [
            simulate_detections(ground_truth, rng, jitter=0.1),
            simulate_detections(ground_truth, rng, jitter=0.1, missed=0.6),
            make_image_box(files[-1], "0", score=0.9),
        ]
    )
    metrics = evaluate_boxes(tmp_path, ground_truth, predicted, files)
    reference = COCOeval(to_coco(ground_truth, files), to_coco(predicted, files), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert [metrics["test/ap50_95"], metrics["test/ap50_coco"]] == pytest.approx(reference.stats[:2])
    assert metrics["test/ap50_low"] < metrics["test/ap50"] < metrics["test/ap50_high"]
    chimpbench.make_report(input=tmp_path / "out")
    summary = pd.read_csv(tmp_path / "out/report/summary.csv")
    assert summary["AP at IoU 0.5"][0] == pytest.approx(metrics["test/ap50"])


def test_undetected_animal_lowers_ap(tmp_path):
    annotations = [("a.jpg", "ape"), ("b.jpg", "ape"), ("b.jpg", "bear"), ("a.jpg", "wolf")]
    ground_truth = pd.concat(make_image_box(file, label) for file, label in annotations)
    predicted = pd.concat([make_image_box("a.jpg"), make_image_box("a.jpg", "wolf", x=36)])
    metrics = evaluate_boxes(tmp_path, ground_truth, predicted)
    ape_aps = [metrics[f"test/{name}/ape"] for name in ("ap50", "ap50_coco", "ap50_voc07")]
    assert ape_aps == pytest.approx([0.5, 51 / 101, 6 / 11])
    assert [metrics[f"test/{name}"] for name in ("ap50/bear", "ap50/wolf", "ap45/wolf")] == [0, 0, 1]
    assert "test/mota" not in metrics


def test_video_frame_counts_only_if_it_has_a_box_or_was_reviewed_for_one(tmp_path):
    ground_truth = make_moving_track("", [10, 20], 0)
    predicted = make_moving_track("", range(30), 0, score=0.9)
    predicted["time"] += 0.003  # another program's rounding
    metrics = evaluate_boxes(tmp_path / "boxed", ground_truth, predicted)
    assert (metrics["test/ap50"], metrics["test/frames"]) == (1, 2)
    reviewed = pd.DataFrame({"file": "v.mp4", "start": [0, 0.4], "end": [np.nan, 0.6], "label": ["", "ape"]})
    metrics = evaluate_boxes(tmp_path / "reviewed", ground_truth, predicted, reviewed=reviewed)
    assert (metrics["test/ap50"], metrics["test/frames"]) == (pytest.approx(2 / 6), 6)


@pytest.mark.parametrize("seed", range(4))
def test_tracking_metrics_equal_trackeval(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame_count = 43
    ground_truth = pd.concat(
        make_moving_track(str(index), range(3 * index, 40 + index), *rng.uniform([0, -4], [200, 4]))
        for index in range(4)
    )
    predicted = simulate_detections(ground_truth, rng, jitter=0.1, false=0)
    true_ids = predicted["true_track"].astype(int)
    id_offsets = np.where(true_ids < 2, predicted["time"] // 0.7 * 5, 0)  # two animals switch identity
    predicted["track"] = ((true_ids + id_offsets) % 11).astype(int).astype(str)
    predicted = predicted.drop_duplicates(["time", "track"])
    metrics = evaluate_boxes(
        tmp_path, pd.concat([ground_truth, ground_truth.assign(label="head")]), predicted
    )

    sequence = {"num_timesteps": frame_count}
    frames = {}
    for source, boxes in (("gt", ground_truth), ("tracker", predicted)):
        boxes = boxes.assign(track_index=pd.factorize(boxes["track"])[0])
        frames[source] = [boxes[boxes["time"] == index / FPS] for index in range(frame_count)]
        sequence[f"{source}_ids"] = [frame["track_index"].to_numpy() for frame in frames[source]]
        sequence[f"num_{source}_ids"] = boxes["track_index"].nunique()
        sequence[f"num_{source}_dets"] = len(boxes)
    sequence["similarity_scores"] = [
        compute_iou(true_frame[XYXY_COLUMNS].to_numpy(), predicted_frame[XYXY_COLUMNS].to_numpy())
        for true_frame, predicted_frame in zip(*frames.values(), strict=True)
    ]
    clear, identity, hota = (metric().eval_sequence(sequence) for metric in (CLEAR, Identity, HOTA))
    actual = [metrics[f"test/{name}"] for name in ("mota", "id_switches", "idf1", "hota")]
    assert actual == pytest.approx([clear["MOTA"], clear["IDSW"], identity["IDF1"], hota["HOTA"].mean()])
    assert clear["IDSW"] > 0


@pytest.mark.filterwarnings("error")
def test_cluster_points_converges_and_keeps_the_centre_of_an_empty_cluster():
    points = np.array([[0.0, 0], [1, 0], [2, 0], [10, 0], [12, 0]])
    initial_centres = np.array([[0.0, 0], [1, 0], [100, 0]])
    assert cluster_points(initial_centres, points).tolist() == [[1, 0], [11, 0], [100, 0]]
    assert initial_centres[1].tolist() == [1, 0]
