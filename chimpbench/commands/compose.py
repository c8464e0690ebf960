"""`chimpbench compose`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from chimpbench.compositing.composite_study import (
    append_real_recordings,
    list_source_digests,
    write_composite_images,
)
from chimpbench.compositing.copy_paste import CopyPasteCompositor
from chimpbench.compositing.source_loader import (
    CompositingSourceLoader,
    compute_source_fingerprint,
    drop_deleted_cutouts,
    load_background_study,
    load_cutout_study,
)
from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import Names, OptionalPath, Probability, Seed
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import CacheConfig, DataConfig, OutputConfig, SplitConfig
from chimpbench.console import log_info, print_result
from chimpbench.errors import InputError
from chimpbench.media.cache import Cache
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.leakage import SOURCES_KEY, TrainingRecordings, make_source_entries
from chimpbench.study.splits import Split
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy

IDENTITY_EXCLUDED_KEYS = ("data.root", "cutouts", "backgrounds")


def _require_ordered_pair(bounds: list[float]) -> list[float]:
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError("use [minimum,maximum], each from 0.01 to 1")
    return bounds


ScaleRange = Annotated[list[Annotated[float, Field(ge=0.01, le=1)]], AfterValidator(_require_ordered_pair)]


class ComposeConfig(OutputConfig):
    """The config of `compose`. `CopyPasteCompositor` explains most fields."""

    data: DataConfig
    cutout_directory: OptionalPath = Field(validation_alias="cutouts")
    background_directory: OptionalPath = Field(validation_alias="backgrounds")
    image_count: int = Field(ge=1, le=1_000_000, validation_alias="pictures")
    include_originals: bool = Field(validation_alias="originals")
    image_size: int = Field(ge=64, le=4096, validation_alias="size")
    max_instances: int = Field(ge=1, le=50, validation_alias="animals")
    scale_range: ScaleRange = Field(validation_alias="scale")
    occlusion_probability: Probability = Field(validation_alias="occlusion")
    min_visible_fraction: Probability = Field(validation_alias="least_visible")
    parts: Names | None
    min_frame_interval_seconds: float = Field(ge=0.01, validation_alias="frame_gap")
    seed: Seed
    split: SplitConfig
    cache: CacheConfig


@dataclass(frozen=True)
class CompositingResult:
    """The result of `compose`. `out` is the directory of the new study."""

    out: Path


def compose(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> CompositingResult:
    """Paste segmented animals onto backgrounds, to train a detector on. See `chimpbench compose --help`."""
    config = load_config("compose", ComposeConfig, overrides, keywords, config_dir)
    cache = Cache.from_config(config.cache.directory, config.cache.max_gb)
    real_study = ValidatedStudy(config.data.root, cache=cache, media_root=config.media_root)
    box_labels = sorted(set(real_study.study.boxes["label"]))
    if real_study.source_digests or not box_labels:
        raise InputError(f"data.root={config.data.root}: give a study of real images with boxes.")
    split = real_study.create_split(real_study.get_box_labels(box_labels), config.split)
    log_info(split.description)
    cutout_study, background_study = _load_source_studies(config, real_study, split)
    fingerprints = {
        "fingerprint.the study": real_study.fingerprint,
        "fingerprint.the cut-outs": compute_source_fingerprint(cutout_study),
        "fingerprint.the backgrounds": compute_source_fingerprint(background_study),
    }
    run_directory = RunDirectory.from_config(config, IDENTITY_EXCLUDED_KEYS, fingerprints, config.data.root)
    run_directory.check_contents()

    classes = sorted({*box_labels, *cutout_study.boxes["label"]})
    held_out_files = [*split.list_files("val"), *split.list_files("test")]
    held_out = TrainingRecordings(real_study.contents.make_entries(held_out_files, "test"))
    loader = CompositingSourceLoader(classes, held_out, config.min_frame_interval_seconds, cache)
    cutouts = loader.load_cutouts(cutout_study, config.parts)
    backgrounds = loader.load_backgrounds(background_study)
    compositor = CopyPasteCompositor(
        cutouts,
        backgrounds,
        classes,
        image_size=config.image_size,
        max_instances=config.max_instances,
        scale_range=config.scale_range,
        occlusion_probability=config.occlusion_probability,
        min_visible_fraction=config.min_visible_fraction,
        seed=config.seed,
    )
    split_assignments = split.assignments
    if not config.include_originals:
        split_assignments = split_assignments[split_assignments.ne("train")]
    with run_directory.write_results() as staging_directory:
        composites = write_composite_images(compositor, config.image_count, run_directory.path)
        study = append_real_recordings(composites, real_study.study, split_assignments)
        source_digests = list_source_digests(composites)
        study.info[SOURCES_KEY] = make_source_entries([cutout_study, background_study], source_digests, cache)
        replace(study, root=staging_directory).save()
    print_result(
        f"Composed {config.image_count:,} images from {len(cutouts):,} cut-outs and {len(backgrounds):,} "
        f"backgrounds. With {len(split_assignments):,} real recordings, they are in {run_directory.path}"
    )
    return CompositingResult(run_directory.path)


def _load_source_studies(
    config: ComposeConfig, real_study: ValidatedStudy, split: Split
) -> tuple[Study, Study]:
    """Return the studies of the cut-outs and of the backgrounds. Each defaults to the training split."""
    training_study = real_study.study.select_files(split.list_files("train"))
    cutout_study = training_study
    if config.cutout_directory:
        cutout_study = load_cutout_study(config.cutout_directory, real_study, split, config.split.by)
    background_study = training_study
    if config.background_directory:
        background_study = load_background_study(config.background_directory)
    return drop_deleted_cutouts(cutout_study), background_study
