"""Updating the prediction of an archive that grows, moves and is unplugged."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from chimpbench.console import log_info
from chimpbench.inference.drive_access import MISSING_FILE_ERROR
from chimpbench.inference.input_discovery import is_directory_tree
from chimpbench.inference.prediction_directory import (
    INPUT_KEY,
    compute_output_digest,
    list_previous_roots,
)
from chimpbench.inference.recording_metadata import MetadataOptions
from chimpbench.inference.recording_table import TABLE_NAME, RecordingTable
from chimpbench.inference.track_gallery import check_named_tracks, move_named_tracks
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.tables import Study
from chimpbench.study.transaction import complete_update

if TYPE_CHECKING:
    from chimpbench.inference.prediction_runner import PredictionRunner

# Scores the recordings at these paths, by file, and gives the results to the runner.
ScoreFunction = Callable[[Mapping[str, Path]], None]


@dataclass(frozen=True)
class PredictionSummary:
    """The `summary` entry of `run.json`.

    Attributes:
        failed: The error of each recording that has no scores.
        offline_count: The number of recordings that could not be reached, and whose results were kept.
        table_name: The table of the predicted rows.
        class_counts: By label, the fields of its `ClassCounts`.
    """

    recording_count: int
    failed: dict[str, str]
    offline_count: int
    table_name: str
    class_counts: dict[str, list[float]]

    def list_retried_files(self) -> list[str]:
        """Return the failed recordings that could succeed although the input is unchanged."""
        return [file for file, error in self.failed.items() if error != MISSING_FILE_ERROR]


def read_current_summary(run_directory: RunDirectory, input_digest: str) -> PredictionSummary | None:
    """Return the earlier run's summary, unless its input or its output has changed since."""
    record = run_directory.record
    if record.get("input_digest") != input_digest:
        return None
    with run_directory.lock_directory():
        is_current = record["output_digest"] == compute_output_digest(run_directory.path)
    return PredictionSummary(**record["summary"]) if is_current else None


def update_prediction(
    run_directory: RunDirectory,
    runner: "PredictionRunner",
    study: Study,
    paths: Mapping[str, Path],
    options: MetadataOptions,
    table_settings: Mapping[str, object],
    input_digest: str | None = None,
    score_function: ScoreFunction | None = None,
) -> PredictionSummary:
    """Score what is new or changed, and replace the tables.

    Args:
        run_directory: The prediction's directory.
        runner: Writes to that directory.
        study: The input.
        paths: Its recordings' paths, by file.
        options: How their metadata is read.
        table_settings: The config values that affect the tables but not the scores.
        input_digest: From before any recording was read, for `read_current_summary`.
        score_function: Replaces `runner.score_recordings`.
    """
    run_directory.check_contents()
    # A new directory is created only once the metadata's settings have proved valid.
    with run_directory.lock_directory() if run_directory.record else nullcontext():
        record = run_directory.record
        previous_settings = record.get("events", table_settings)
        if any(previous_settings.get(key) != value for key, value in table_settings.items()):
            log_info("Keeping the scores, and rewriting the tables with the new settings.")
        complete_update(run_directory.path)
        published_hash = None if record.get("has_user_cells") else record.get("tables", {}).get(TABLE_NAME)
        table = RecordingTable(run_directory.path, options, published_hash)
        table.read_table()
        run_directory.accept_edits(TABLE_NAME, table.table_hash)
        runner.find_scores(paths, list_previous_roots(run_directory))
        input_path = Path(run_directory.identity[INPUT_KEY])
        tree_root = input_path if is_directory_tree(input_path) else None
        offline_paths = table.restore_offline_recordings(paths, runner, tree_root)
        if offline_paths.keys() - paths.keys():
            paths = dict(sorted({**paths, **offline_paths}.items(), key=lambda item: item[1]))
        scores_names = {file: marker.scores for file, marker in runner.markers.items()}
        merged_study = table.merge_rows(study, paths, scores_names)
        tables = runner.create_tables(merged_study, table_settings)

        with run_directory.write_results() as staging_directory:
            runner.verify_scores(tables)
            (score_function or runner.score_recordings)(paths)
            if table.read_table():  # it was edited while the recordings were scored
                run_directory.accept_edits(TABLE_NAME, table.table_hash)
                merged_study = table.merge_rows(study, paths, scores_names)
                tables = runner.create_tables(merged_study, table_settings)
            table.log_warnings(merged_study)
            failed = runner.write_tables(merged_study, paths, tables, staging_directory)
            table.save_state(staging_directory, runner)
            if runner.predictor.table_name == "boxes.csv" and not runner.predictor.writes_thumbnails:
                check_named_tracks(run_directory.path, staging_directory, table.moved_paths)
                move_named_tracks(run_directory.path, table.moved_paths)
            run_directory.update_record(events=table_settings, has_user_cells=table.has_user_cells)
        table_name = runner.predictor.table_name
        summary = PredictionSummary(len(paths), failed, len(offline_paths), table_name, runner.class_counts)
        output_digest = compute_output_digest(run_directory.path)
        run_directory.update_record(
            summary=asdict(summary), input_digest=input_digest, output_digest=output_digest
        )
    return summary
