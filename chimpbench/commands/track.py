"""`chimpbench track`."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from pydantic import Field

from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import AbsolutePath
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import OutputConfig, TrackingConfig
from chimpbench.console import log_info, print_result
from chimpbench.errors import InputError
from chimpbench.files import hash_json
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.body_parts import map_parts_to_species
from chimpbench.study.media_locations import check_media_exists
from chimpbench.study.validation import validate_study
from chimpbench.tracking.annotation_transfer import AnnotationTransfer
from chimpbench.tracking.saved_links import SavedLinks
from chimpbench.tracking.study_tracking import StudyTracker
from chimpbench.tracking.tracker import build_tracker

IDENTITY_EXCLUDED_KEYS = ("input",)
SAVED_LINKS_DIRECTORY = ".links"


class TrackConfig(OutputConfig, TrackingConfig):
    """The config of `track`."""

    study_directory: AbsolutePath = Field(validation_alias="input")
    fill: bool


@dataclass(frozen=True)
class TrackingResult:
    """The result of `track`.

    Attributes:
        out: The directory of the tracked study, for `Study.load`.
        failed: The error of each recording whose frames were needed and could not be read.
    """

    out: Path
    failed: dict[str, str]


def track(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> TrackingResult:
    """Link a study's boxes into tracks. See `chimpbench track --help`."""
    config = load_config("track", TrackConfig, overrides, keywords, config_dir)
    if config.tracker is None:
        raise InputError("track needs a tracker, such as tracker=motion, siamese or moving_points.")
    tracker = build_tracker(config.tracker)
    report = validate_study(config.study_directory, open_media=False, media_root=config.media_root)
    report.raise_for_errors()
    study = report.study
    box_summary = study.summarize_boxes()
    if not box_summary["timed_count"].any():
        raise InputError(f"{study.root} has no boxes on video. Import a detector's output, with `import`.")
    if tracker.uses_appearance:
        check_media_exists([study.path(file) for file in box_summary["file"].unique()])
    fingerprints = {"fingerprint.the study": study.compute_fingerprint()}
    run_directory = RunDirectory.from_config(config, IDENTITY_EXCLUDED_KEYS, fingerprints, study.root)
    run_directory.check_contents()

    parts = map_parts_to_species(set(box_summary["label"]), config.parts)
    study_tracker = StudyTracker(study, tracker, config.appearance, parts, config.fill)
    saved_links = SavedLinks(run_directory.path / SAVED_LINKS_DIRECTORY, hash_json(run_directory.identity))
    transfer = AnnotationTransfer(study)
    with run_directory.write_results() as staging_directory:
        tracked_study = study_tracker.track_videos(saved_links, transfer.add_batch)
        tables = transfer.build_tables()
        if failed := study_tracker.failed:
            tables["recordings"] = _mark_failed_recordings(study.recordings, failed)
        tracked_study = tracked_study.replace_tables(**tables).resolve_paths()
        tracked_study.root = run_directory.path
        tracked_study.info = {key: value for key, value in tracked_study.info.items() if key != "prediction"}
        tracked_study.write_tables(staging_directory)
    if not failed:
        saved_links.delete_all()

    if study_tracker.resumed_count:
        log_info(f"{study_tracker.resumed_count:,} videos had been tracked by an earlier run.")
    box_summary = tracked_study.summarize_boxes()
    track_count = len(box_summary[box_summary["track"].ne("")].drop_duplicates(["file", "track"]))
    print_result(
        f"{track_count:,} tracks are in {run_directory.path}. {study_tracker.filled_count:,} boxes were "
        f"filled in, and {study_tracker.untracked_count:,} low-confidence or short-lived detections have no "
        "track."
    )
    return TrackingResult(run_directory.path, failed)


def _mark_failed_recordings(recordings: pd.DataFrame, errors: dict[str, str]) -> pd.DataFrame:
    rows = recordings.to_dict("records")
    for row in rows:
        if row["file"] in errors:
            row.update(status="failed", error=errors[row["file"]])
    return pd.DataFrame(rows)
