"""Labelling images with a Mask R-CNN: boxes, polygons, and cut-outs for users to review."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.data.image_store import letterbox_image
from chimpbench.files import read_json, read_json_object, write_atomically, write_json
from chimpbench.inference.boxes import DetectionPredictor
from chimpbench.inference.predictor import Predictor, RecordingPredictions
from chimpbench.media.video import Frame, read_frames
from chimpbench.networks.mask_rcnn import MaskRcnn
from chimpbench.postprocessing.nms import LABEL, SCORE
from chimpbench.runtime.devices import DeviceExecutor
from chimpbench.study.detection_annotations import DETECTION_COLUMNS
from chimpbench.study.polygons import extract_polygon, rasterise_polygon
from chimpbench.study.score_files import save_array
from chimpbench.study.tracks import Tracks

# The file beside a recording's detections, with its `times`, its instances (`outlines`) and its `end`.
INSTANCES_SUFFIX = ".json"
# A labelled video frame counts as reviewed for this many seconds on each side of its timestamp.
REVIEWED_RADIUS_SECONDS = 0.005


class SegmentationPredictor(Predictor):
    """Adds a polygon and a cut-out image to each high-confidence box whose class was trained with masks.

    Args:
        detector: The predictor of a network that has `predict_masks`.
        training_digests: Those of its checkpoint, with which `compose` excludes test images.
        min_frame_interval_seconds: The minimum time between the labelled frames of a video.
        output_directory: May hold a previous run's results. Cut-outs deleted there are not saved again.
    """

    executor: DeviceExecutor
    scores_suffix = DetectionPredictor.scores_suffix
    auxiliary_suffixes = (INSTANCES_SUFFIX,)
    table_name = DetectionPredictor.table_name

    def __init__(
        self,
        detector: DetectionPredictor,
        training_digests: Collection[str],
        min_frame_interval_seconds: float,
        output_directory: Path,
    ) -> None:
        self.detector = detector
        self.network = cast(MaskRcnn, detector.network)
        self.executor = cast(DeviceExecutor, detector.executor)
        self.columns = [*detector.columns, "polygon", "cutout"]
        self.reviewed_labels = detector.reviewed_labels
        self.training_digests = training_digests
        self.min_frame_interval_seconds = min_frame_interval_seconds
        self._mask_thresholds = np.array(
            [
                detector.thresholds[label] if label in self.network.mask_class_names else np.inf
                for label in detector.class_names
            ]
        )
        self._deleted_cutouts = _find_deleted_cutouts(output_directory)

    @property
    def metadata(self) -> dict[str, Any]:
        return self.detector.metadata | {"tracker": None, "seen": sorted(self.training_digests)}

    def score_recording(
        self, path: Path, tracks: Tracks | None, scores_path: Path
    ) -> tuple[float, list[str]]:
        instances_path = scores_path.with_suffix(INSTANCES_SUFFIX)
        instances: list[dict[str, Any]] = []
        times: list[float] = []

        def iter_rows() -> Iterator[np.ndarray]:
            for frame in read_frames(path):
                if not times or frame.time >= times[-1] + self.min_frame_interval_seconds - 1e-6:
                    times.append(frame.time)
                    yield self._label_frame(frame, scores_path, instances)
            write_json(instances_path, {"times": times, "outlines": instances, "end": frame.end})

        save_array(scores_path, iter_rows(), len(DETECTION_COLUMNS), "<f8")
        return read_json(instances_path)["end"], ["visual"]

    def decode_predictions(
        self, path: Path, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        predictions = self.detector.decode_predictions(path, scores_path, duration_seconds)
        saved = read_json(scores_path.with_suffix(INSTANCES_SUFFIX))
        key_columns = ["label", *XYXY_COLUMNS, "score"]
        scored_intervals = predictions.scored_intervals
        if duration_seconds:  # a video, in which only the labelled frames count as reviewed
            key_columns.append("frame")
            intervals = np.add.outer(saved["times"], [-REVIEWED_RADIUS_SECONDS, REVIEWED_RADIUS_SECONDS])
            scored_intervals = dict.fromkeys(scored_intervals, intervals.clip(0, duration_seconds).round(6))
        instances_by_key = {
            tuple(instance[column] for column in key_columns): instance for instance in saved["outlines"]
        }
        row_keys = predictions.rows[key_columns].itertuples(index=False, name=None)
        instances = [instances_by_key.get(key, {}) for key in row_keys]
        rows = predictions.rows.assign(
            polygon=[instance.get("polygon", "") for instance in instances],
            cutout=[instance.get("cutout", "") for instance in instances],
        )
        return RecordingPredictions(rows, scored_intervals)

    def _label_frame(self, frame: Frame, scores_path: Path, instances: list[dict[str, Any]]) -> np.ndarray:
        """Return the frame's rows of `DETECTION_COLUMNS`, and append those with a polygon to `instances`."""
        image = frame.resize_image(self.network.image_size)
        rows, masked_rows, masks = self.executor.run_on_device(
            lambda: self._predict_instances(image, frame.size)
        )
        for row, mask in zip(masked_rows, masks, strict=True):
            box = row[:4]
            polygon = extract_polygon(mask, box)
            if not polygon:
                continue
            label = self.detector.class_names[int(row[LABEL])]
            directory_name = re.sub(r"[^\w-]+", "_", label)
            cutout_name = f"cutouts/{directory_name}/{scores_path.stem}-{len(instances) + 1}.png"
            if _get_cutout_key(scores_path, str(frame.index), polygon) not in self._deleted_cutouts:
                _save_cutout(frame.image, box, polygon, scores_path.parent.parent / cutout_name)
            instances.append(
                {
                    **dict(zip(XYXY_COLUMNS, box, strict=True)),
                    "label": label,
                    "score": row[SCORE].round(6),
                    "frame": str(frame.index),
                    "polygon": polygon,
                    "cutout": cutout_name,
                }
            )
        return np.column_stack([rows, np.tile([round(frame.time, 6), frame.index], (len(rows), 1))])

    def _predict_instances(
        self, image: Image.Image, source_size: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return all detections, those that reach their mask threshold, and the latter's soft masks."""
        to_tensor = self.executor.to_tensor
        scale = np.divide(source_size, image.size)
        images = to_tensor(letterbox_image(image)[None])
        network = self.network
        # The feature maps of all tiles would not fit in memory, so those that have a box are computed again.
        feature_maps = None if network.is_tiled else network.extract_feature_maps(images)
        outputs = network(images) if feature_maps is None else network.select_candidates(images, feature_maps)
        candidates = outputs[0].cpu().numpy()
        rows = self.detector.postprocessor(candidates, scale, source_size)
        masked_rows = rows[rows[:, SCORE].round(6) >= self._mask_thresholds[rows[:, LABEL].astype(int)]]
        boxes = to_tensor((masked_rows[:, :4] / np.tile(scale, 2)).astype(np.float32))
        labels = to_tensor(masked_rows[:, LABEL].astype(np.int64))
        if feature_maps is None:
            mask_logits = network.predict_tiled_masks(images, boxes, labels)
        else:
            mask_logits = network.predict_masks(images, feature_maps, [boxes], labels)
        return rows, masked_rows, mask_logits.sigmoid().cpu().numpy()


def _find_deleted_cutouts(output_directory: Path) -> set[tuple[str, str, str]]:
    """Return the key of each cut-out that a previous run listed, and that a user has since deleted."""
    deleted_keys = set()
    for path in output_directory.glob(f"scores/[!.]*{INSTANCES_SUFFIX}"):
        for instance in read_json_object(path).get("outlines", []):
            if not (output_directory / instance["cutout"]).exists():
                deleted_keys.add(_get_cutout_key(path, instance["frame"], instance["polygon"]))
    return deleted_keys


def _get_cutout_key(scores_path: Path, frame_index: str, polygon: str) -> tuple[str, str, str]:
    """Return a key that omits the digest in `scores_path`, which changes with the modification time."""
    return scores_path.stem.rpartition("-")[0], frame_index, polygon


def _save_cutout(image: Image.Image, box: np.ndarray, polygon: str, path: Path) -> None:
    crop_box = np.r_[np.floor(box[:2]), np.ceil(box[2:])]
    cutout = image.crop(tuple(crop_box.astype(int).tolist())).convert("RGBA")
    cutout.putalpha(Image.fromarray(rasterise_polygon(polygon, crop_box, cutout.size)))
    with write_atomically(path) as partial_path:
        cutout.save(partial_path, "PNG", compress_level=1)
