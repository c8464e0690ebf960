"""Loading cut-outs and backgrounds, without any from a held-out recording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from chimpbench.compositing.backgrounds import BackgroundRegion, find_background_region
from chimpbench.compositing.cutouts import Cutout, extract_cutouts
from chimpbench.console import log_info
from chimpbench.data.image_store import AnnotatedImage, load_reviewed_images
from chimpbench.errors import InputError
from chimpbench.files import compute_content_digest, find_files, hash_json
from chimpbench.media.batch_loading import open_recordings
from chimpbench.media.cache import Cache
from chimpbench.media.container import IMAGE_SUFFIXES, probe_media
from chimpbench.study.body_parts import map_parts_to_species
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.detection_annotations import DetectionAnnotations
from chimpbench.study.labels import SOURCES
from chimpbench.study.leakage import TrainingRecordings, check_test_files
from chimpbench.study.splits import Split, find_default_column
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy


@dataclass(frozen=True)
class CompositingSourceLoader:
    """Loads images at their source resolution.

    Attributes:
        classes: Every box label.
        held_out: The recordings that must not be used, under any name or encoding.
        min_frame_interval_seconds: The minimum time between the frames that are sampled from a video.
    """

    classes: list[str]
    held_out: TrainingRecordings
    min_frame_interval_seconds: float
    cache: Cache

    def load_cutouts(self, study: Study, parts: Sequence[str] | None) -> list[Cutout]:
        """Return the cut-outs of `study`. `parts` is the config key. Raises InputError if there are none."""
        study = study.select_files(set(study.boxes.loc[study.boxes["polygon"].ne(""), "file"]))
        parent_labels = map_parts_to_species(self.classes, parts)
        cutouts: list[Cutout] = []
        # Unlike a background, an animal can come from a frame that was not reviewed for every class.
        for image, digest in self._load_images(replace(study, reviewed=None)):
            cutouts += extract_cutouts(image, digest, self.classes, parent_labels)
        if not cutouts:
            raise InputError(
                f"{study.root} has no box with a polygon that may be trained on. Annotate some animals with "
                "polygons, or give cutouts= a study that autolabel wrote."
            )
        return cutouts

    def load_backgrounds(self, study: Study) -> list[BackgroundRegion]:
        """Return the background regions of `study`. Raises InputError if there are none."""
        candidates = (find_background_region(image, digest) for image, digest in self._load_images(study))
        regions = [region for region in candidates if region is not None]
        if not regions:
            raise InputError(
                f"{study.root} has no image with enough room beside its animals, apart from those held out. "
                "Give backgrounds= a directory of images with no animal."
            )
        return regions

    def _load_images(self, study: Study) -> Iterator[tuple[AnnotatedImage, str]]:
        """Yield each reviewed image with the digest of its recording."""
        annotations = DetectionAnnotations(study, self.classes, SOURCES)
        digests = {file: compute_content_digest(study.path(file)) for file in annotations.files}
        allowed_files = [file for file in digests if not self.held_out.has_file(study.path(file))]
        if excluded_count := len(digests) - len(allowed_files):
            log_info(f"Leaving out {excluded_count:,} held-out recordings of {study.root}.")

        def load_recording(file: str) -> list[AnnotatedImage]:
            duration = probe_media(study.path(file)).duration
            interval = self.min_frame_interval_seconds
            return load_reviewed_images(annotations, file, duration, interval, None, self.cache)

        for file, images in open_recordings(allowed_files, load_recording).items():
            for image in images:
                yield image, digests[file]


def load_cutout_study(
    directory: Path, real_study: ValidatedStudy, split: Split, group_column: str | None
) -> Study:
    """Return the study in `directory`, without the groups that `split` of `real_study` holds out.

    Raises InputError if the model that labelled it was trained on the test recordings.
    """
    study = ValidatedStudy(directory).study
    training_digests = study.info.get("prediction", {}).get("seen", ())
    check_test_files(
        real_study.contents,
        split.list_files("test"),
        training_digests,
        "cutouts: the model that labelled them",
    )
    split_files = split.assignments.index.tolist()
    group_column = group_column or find_default_column(real_study.study, split_files, False)
    files = set(study.files) - study.failed_files
    if group_column and normalize_column_name(group_column) in map(normalize_column_name, study.recordings):
        groups = real_study.study.get_metadata(group_column)
        held_out_groups = set(groups[split_files]) - set(groups[split.list_files("train")])
        files -= {
            file for file, group in study.get_metadata(group_column).items() if group in held_out_groups
        }
    return study.select_files(files)


def drop_deleted_cutouts(study: Study) -> Study:
    """Return `study` without the boxes whose cut-out files, which `autolabel` saved, were deleted."""
    if "cutout" not in study.boxes:
        return study
    keep_mask = [not name or (study.root / name).exists() for name in study.boxes["cutout"]]
    return replace(study, boxes=study.boxes.loc[keep_mask])


def load_background_study(directory: Path) -> Study:
    """Return the images in `directory` as a study with no boxes."""
    paths = find_files(directory, IMAGE_SUFFIXES) if directory.is_dir() else []
    if not paths:
        raise InputError(f"backgrounds={directory}: no directory with images (such as .jpg or .png).")
    files = [path.relative_to(directory).as_posix() for path in paths]
    return Study(directory, pd.DataFrame({"file": files}))


def compute_source_fingerprint(study: Study) -> str:
    """Return a hash of the tables and the media of a study of cut-outs or backgrounds."""
    media_digests = sorted(compute_content_digest(study.path(file)) for file in study.files)
    return hash_json([study.compute_fingerprint(), media_digests])
