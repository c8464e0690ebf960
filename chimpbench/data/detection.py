"""The datamodule of the detectors, and its datasets."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Unpack

import numpy as np
from PIL import Image
from pydantic import Field, SkipValidation
from torch.utils.data import Dataset

from chimpbench.box_ops import cluster_points, compute_areas
from chimpbench.config.constraints import PositiveFloat, PositiveInt, validate_arguments
from chimpbench.data.base import BaseDataModule, LoaderArguments
from chimpbench.data.cache_budget import CacheBudget
from chimpbench.data.chunk_reader import Example
from chimpbench.data.detection_sources import CropSource, WholeImageSource, to_sample
from chimpbench.data.image_store import PADDING_COLOR, AnnotatedImage, letterbox_image, load_reviewed_images
from chimpbench.data.samplers import split_into_batches
from chimpbench.errors import InputError
from chimpbench.networks.detector import Detector
from chimpbench.postprocessing.tiling import LEVEL_FACTOR, TilingConfig
from chimpbench.study.detection_annotations import DetectionAnnotations
from chimpbench.study.labels import SOURCES
from chimpbench.study.splits import Split
from chimpbench.study.tracks import TracksByLevel
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.transforms.detection import MOSAIC_TILE_COUNT, DetectionAugmentation, SampleSource

MAX_VALIDATION_IMAGES = 500
# With crops, the images are also limited by their pixels, or validation would take most of a run's time.
MAX_VALIDATION_PIXELS = 25_000_000
MIN_VALIDATION_IMAGES = 16
# The fraction of the crops that are placed on a box. The others are anywhere in any image.
BOX_CROP_FRACTION = 0.7
PADDING_LABEL = -1
DEFAULT_AUGMENTATION = DetectionAugmentation()
NO_AUGMENTATION = DetectionAugmentation(
    mosaic_probability=0, max_zoom=1, flip_probability=0, color_jitter=0, grayscale_probability=0
)


class DetectionTrainingDataset(Dataset[Example]):
    """Random square `images` with padded `boxes` and `labels`. An index and `seed` determine the example.

    Args:
        images: Sampled without replacement, in a new order for each pass. A mosaic adds random others.
        image_size: The width and height of an example, in pixels.
        augmentation: Draws each example.
        seed: Determines all random draws.
        has_masks: Add `masks`: each box's polygon, rasterised over the box.
    """

    def __init__(
        self,
        images: Sequence[AnnotatedImage],
        image_size: int,
        augmentation: DetectionAugmentation,
        seed: int = 0,
        has_masks: bool = False,
    ) -> None:
        self.images = images
        self.image_size = image_size
        self.augmentation = augmentation
        self.seed = seed
        self.has_masks = has_masks
        self._max_box_count = MOSAIC_TILE_COUNT * max(len(image.boxes) for image in images)

    def count_examples(self, passes: float) -> float:
        """Return how many examples cover the images `passes` times."""
        return passes * len(self.images)

    def __getitem__(self, index: int) -> Example:
        rng = np.random.default_rng([self.seed, index])
        canvas = Image.new("RGB", (self.image_size, self.image_size), PADDING_COLOR)
        targets = self.augmentation(canvas, self._select_source(index, rng), self._sample_sources, rng)
        return {"images": np.array(canvas), **_pad_targets(targets, self._max_box_count)}

    def _select_source(self, index: int, rng: np.random.Generator) -> SampleSource:
        pass_index, position = divmod(index, len(self.images))
        order = np.random.default_rng([self.seed, pass_index, 1]).permutation(len(self.images))
        return WholeImageSource(self.images[order[position]], self.has_masks)

    def _sample_sources(self, image_count: int, rng: np.random.Generator) -> list[SampleSource]:
        indices = rng.integers(len(self.images), size=image_count)
        return [WholeImageSource(self.images[index], self.has_masks) for index in indices]


class DetectionCropDataset(DetectionTrainingDataset):
    """Random crops of `tiling.crop_size` pixels: most on a box at its level, and the others anywhere."""

    def __init__(
        self,
        images: Sequence[AnnotatedImage],
        tiling: TilingConfig,
        augmentation: DetectionAugmentation,
        seed: int = 0,
        has_masks: bool = False,
    ) -> None:
        assert tiling.crop_size
        super().__init__(images, tiling.crop_size, augmentation, seed, has_masks)
        self.tiling = tiling
        # Uniform over images would waste the boxes of crowded ones. Uniform over boxes would repeat them,
        # since a crop on one also contains its neighbours.
        weights = np.sqrt([len(image.boxes) for image in images])
        self._image_probabilities = weights / weights.sum()
        level_weights = 0.25 ** np.arange(tiling.level_count)
        self._level_probabilities = level_weights / level_weights.sum()

    def count_examples(self, passes: float) -> float:
        pixel_count = sum(image.image_store.get_size().prod() for image in self.images)
        return passes * max(len(self.images), pixel_count / self.image_size**2)

    def _select_source(self, index: int, rng: np.random.Generator) -> SampleSource:
        return self._sample_crop(rng)

    def _sample_sources(self, image_count: int, rng: np.random.Generator) -> list[SampleSource]:
        return [self._sample_crop(rng) for _ in range(image_count)]

    def _sample_crop(self, rng: np.random.Generator) -> CropSource:
        if rng.random() >= BOX_CROP_FRACTION:
            level = int(rng.choice(self.tiling.level_count, p=self._level_probabilities))
            return CropSource(self.images[int(rng.integers(len(self.images)))], self.has_masks, level, None)
        image = self.images[rng.choice(len(self.images), p=self._image_probabilities)]
        box_index = int(rng.integers(len(image.boxes)))
        box = image.boxes.xyxy[box_index]
        longer_side = ((box[2:] - box[:2]) * image.image_store.get_scale()).max()
        return CropSource(image, self.has_masks, self.tiling.select_level(longer_side), box_index)


class DetectionValidationDataset(Dataset[Example]):
    """Up to 500 evenly spaced images, letterboxed as in prediction.

    Each example has its `index`, its `size` without the padding, and targets as in training. With a
    `tiling` that crops, the targets are those of one fixed crop, `crops`, on which the loss is computed.
    """

    def __init__(
        self, images: Sequence[AnnotatedImage], has_masks: bool = False, tiling: TilingConfig | None = None
    ) -> None:
        self.images = images[:: math.ceil(len(images) / MAX_VALIDATION_IMAGES)]
        self.has_masks = has_masks
        self._crops: DetectionCropDataset | None = None
        if tiling and tiling.crop_size:
            self.images = _limit_pixels(images)
            self._crops = DetectionCropDataset(images, tiling, NO_AUGMENTATION, has_masks=has_masks)
        self._max_box_count = max(1, *(len(image.boxes) for image in self.images))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Example:
        sample = to_sample(self.images[index], self.has_masks, is_masked=False)
        size = np.array(sample.image.size)
        example = {"images": letterbox_image(sample.image), "size": size, "index": np.array(index)}
        if self._crops is not None:
            targets = self._crops[index]
            return targets | example | {"crops": targets["images"]}
        boxes = sample.boxes.clip(0, np.tile(size, 2))
        targets = sample.make_targets(compute_areas(boxes) > 0, boxes, boxes / np.tile(size, 2))
        return example | _pad_targets(targets, self._max_box_count)

    def list_batches(self, batch_size: int) -> list[list[int]]:
        """Return lists of indices whose images have one size."""
        groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, image in enumerate(self.images):
            groups[tuple(image.image_store.source_size)].append(index)
        batches = []
        for size in sorted(groups):
            image_count = batch_size
            if self._crops is not None:
                pixel_count = self.images[groups[size][0]].image_store.get_size().prod()
                image_count = max(1, batch_size * self._crops.image_size**2 // pixel_count)
            batches += split_into_batches(groups[size], image_count)
        return batches


class DetectionDataModule(BaseDataModule):
    """Caches a split's reviewed images and video frames, and loads them. Those without a box are negatives.

    Args:
        study: See `BaseDataModule`, which also takes the other arguments.
        min_frame_interval_seconds: The minimum time between the frames that are taken from a video.
        augmentation: Draws each training example. None only pads it to a square.
    """

    network: Detector
    train_dataset: DetectionTrainingDataset
    val_dataset: DetectionValidationDataset

    @validate_arguments
    def __init__(
        self,
        study: ValidatedStudy,
        split: SkipValidation[Split],
        network: Detector,
        levels: SkipValidation[TracksByLevel | None] = None,
        *,
        batch_size: PositiveInt = 8,
        passes_per_epoch: PositiveFloat = 1.0,
        min_steps: PositiveInt = 30,
        max_steps: PositiveInt = 60,
        min_frame_interval_seconds: Annotated[float, Field(ge=0.01)] = 0.4,
        augmentation: DetectionAugmentation | None = DEFAULT_AUGMENTATION,
        **kwargs: Unpack[LoaderArguments],
    ) -> None:
        super().__init__(
            study,
            split,
            network,
            levels,
            batch_size=batch_size,
            passes_per_epoch=passes_per_epoch,
            min_steps=min_steps,
            max_steps=max_steps,
            **kwargs,
        )
        self.min_frame_interval_seconds = min_frame_interval_seconds
        self.augmentation = augmentation or NO_AUGMENTATION

    def prepare_data(self) -> None:
        """Decode the reviewed images and frames into the cache."""
        _ = self._images

    def setup(self, stage: str = "fit") -> None:
        """Create the datasets. Raises InputError if a split has no boxes."""
        train_images = self._select_images("training", self.train_files)
        val_images = self._select_images("validation", self.val_files)
        has_masks = bool(self.network.mask_class_names)
        tiling = self.network.tiling
        if tiling.crop_size:
            self.train_dataset = DetectionCropDataset(
                train_images, tiling, self.augmentation, self.seed, has_masks
            )
        else:
            self.train_dataset = DetectionTrainingDataset(
                train_images, self.network.image_size, self.augmentation, self.seed, has_masks
            )
        self.val_dataset = DetectionValidationDataset(val_images, has_masks, tiling)

    def fit_anchors(self, anchor_count: int) -> list[list[float]]:
        """Return k-means centres of the training boxes' (width, height) in input pixels, sorted by area."""
        sizes_by_image = []
        for image in self.train_dataset.images:
            source_sizes = image.boxes.xyxy[:, 2:] - image.boxes.xyxy[:, :2]
            sizes_by_image.append(
                source_sizes * self.network.image_size / image.image_store.source_size.max()
            )
        sizes = np.vstack(sizes_by_image)
        levels = [self.network.tiling.select_level(side) for side in sizes.max(axis=1)]
        sizes /= np.power(LEVEL_FACTOR, levels)[:, None]
        # Each box also counts at the smaller size that zooming and mosaics give it.
        reduced_sizes = sizes / self.augmentation.max_zoom / 1.3
        log_sizes = np.log(np.vstack([sizes, reduced_sizes]).clip(min=1))
        quantile_indices = np.linspace(0, len(log_sizes) - 1, 2 * anchor_count + 1)[1::2].astype(int)
        initial_centres = log_sizes[np.argsort(log_sizes.sum(axis=1))[quantile_indices]]
        anchors = np.exp(cluster_points(initial_centres, log_sizes)).round(1)
        return anchors[np.argsort(anchors.prod(axis=1))].tolist()

    @cached_property
    def _images(self) -> dict[str, list[AnnotatedImage]]:
        """The reviewed images by file. Loading them decodes the recording, unless they are cached."""
        annotations = DetectionAnnotations(self.study.study, self.network.class_names, SOURCES)
        media = self.study.validation_report.media
        interval_seconds = self.min_frame_interval_seconds
        size = self.network.image_size
        level_count = self.network.tiling.level_count

        def load_images(file: str) -> list[AnnotatedImage]:
            return load_reviewed_images(
                annotations, file, media[file].duration, interval_seconds, size, self.cache, level_count
            )

        def count_images(file: str) -> int:
            duration = media[file].duration
            return (
                len(annotations.select_training_frames(file, duration, interval_seconds)) if duration else 1
            )

        image_counts = {file: count_images(file) for file in self.train_files + self.val_files}
        return CacheBudget(self.cache, image_counts).open_recordings(load_images)

    def _select_images(self, split_name: str, files: Sequence[str]) -> list[AnnotatedImage]:
        images = [image for file in files for image in self._images.get(file, [])]
        if not any(len(image.boxes) for image in images):
            raise InputError(
                f"The {split_name} split has no box in an image that was reviewed for every class."
            )
        return images


def _limit_pixels(images: Sequence[AnnotatedImage]) -> list[AnnotatedImage]:
    """Return evenly spaced `images` of about `MAX_VALIDATION_PIXELS` in all, with every class among them.

    At most half are empty, since thresholds and AP need boxes.
    """
    mean_pixel_count = np.mean([image.image_store.get_size().prod() for image in images])
    image_count = int(
        np.clip(MAX_VALIDATION_PIXELS / mean_pixel_count, MIN_VALIDATION_IMAGES, MAX_VALIDATION_IMAGES)
    )
    is_empty = np.array([not len(image.boxes) for image in images])
    empty_count = max(round(image_count * min(is_empty.mean(), 0.5)), image_count - (~is_empty).sum())
    indices = {
        *_select_spaced_indices(np.flatnonzero(is_empty), empty_count),
        *_select_spaced_indices(np.flatnonzero(~is_empty), image_count - empty_count),
    }
    labels = {label for index in indices for label in images[index].boxes.label}
    for index, image in enumerate(images):
        if not labels.issuperset(image.boxes.label):
            indices.add(index)
            labels.update(image.boxes.label)
    return [images[index] for index in sorted(indices)]


def _select_spaced_indices(indices: np.ndarray, count: int) -> list[int]:
    positions = np.linspace(0, len(indices), min(count, len(indices)), endpoint=False)
    return indices[positions.astype(int)].tolist()


def _pad_targets(targets: Example, row_count: int) -> Example:
    """Return each array with `row_count` rows. Added rows are zero, and their label is `PADDING_LABEL`."""
    padded = {}
    for key, values in targets.items():
        fill_value = PADDING_LABEL if key == "labels" else 0
        padded[key] = np.full((row_count, *values.shape[1:]), fill_value, values.dtype)
        padded[key][: len(values)] = values
    return padded
