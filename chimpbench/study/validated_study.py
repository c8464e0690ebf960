"""A study that has been validated for training or testing."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from chimpbench.config.constraints import to_absolute_path
from chimpbench.config.schemas import SplitConfig
from chimpbench.errors import InputError, format_values
from chimpbench.files import hash_json
from chimpbench.media.cache import Cache
from chimpbench.study.combination import combine_studies
from chimpbench.study.detection_annotations import DetectionAnnotations
from chimpbench.study.label_column import apply_label_column
from chimpbench.study.labels import SOURCES, Labels
from chimpbench.study.leakage import (
    SOURCES_KEY,
    StudyContents,
    check_composed_split,
    describe_separated_copies,
)
from chimpbench.study.splits import UNUSED, Split, read_split_assignments, split_study
from chimpbench.study.tables import Study
from chimpbench.study.tracks import Tracks, TracksByLevel, group_tracks_by_file, has_tracked_events
from chimpbench.study.validation import ValidationReport, validate_study

SOURCE_DIGESTS_COLUMN = (
    "made_from"  # the column of recordings.csv in which `compose` lists the digests of its sources
)


class ValidatedStudy:
    """A study that passed `check`, with cached values derived from it. The runs of a sweep share one.

    Args:
        root: The study's directory; or several to combine, each of which may have been validated already.
        open_media: Whether to check the recordings' headers, which training needs.
        cache: Stores the recordings' headers and fingerprints. None is the default cache.
        label_column: The column of `recordings.csv` from which events are derived, in place of `events.csv`.
        media_root: The directory to which the recordings have moved.
    """

    def __init__(
        self,
        root: Path | str | Sequence[Path | str | ValidationReport],
        open_media: bool = True,
        cache: Cache | None = None,
        label_column: str | None = None,
        media_root: Path | None = None,
    ) -> None:
        members = [root] if isinstance(root, str | Path) else root
        reports = [
            member
            if isinstance(member, ValidationReport)
            else validate_study(to_absolute_path(member), open_media, media_root=media_root, cache=cache)
            for member in members
        ]
        if label_column is not None:
            reports = [apply_label_column(report, label_column) for report in reports]
        report = combine_studies(reports)
        report.raise_for_errors()
        self.label_column = label_column
        self.validation_report: ValidationReport = report
        self.study = self.validation_report.study
        self.contents = StudyContents(self.study, self.validation_report.media, cache)

    @property
    def digests(self) -> dict[str, str]:
        """The `compute_content_digest` of each file."""
        return self.contents.digests

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the tables and the media."""
        return hash_json([self.study.compute_fingerprint(), self.digests])

    @cached_property
    def tracks(self) -> dict[str, Tracks]:
        return group_tracks_by_file(self.study)

    @cached_property
    def has_tracked_events(self) -> bool:
        return has_tracked_events(self.study)

    @cached_property
    def source_digests(self) -> dict[str, list[str]]:
        """The digests of the sources of each image that `compose` wrote."""
        if SOURCE_DIGESTS_COLUMN not in self.study.recordings:
            return {}
        return {
            str(file): text.split()
            for file, text in self.study.get_metadata(SOURCE_DIGESTS_COLUMN).items()
            if text
        }

    @cached_property
    def source_entries(self) -> set[str]:
        """The `training_digests` entries of the recordings from which its images were composed."""
        digests = {digest for file_digests in self.source_digests.values() for digest in file_digests}
        entries = self.study.info.get(SOURCES_KEY, ())
        return digests | {entry for entry in entries if entry.partition(" ")[0] in digests}

    def create_split(self, labels: Labels | None = None, config: SplitConfig | None = None) -> Split:
        """Split the reviewed recordings. Composed images and their sources can only be trained on.

        Args:
            labels: The annotations; by default all events, or all boxes if there are no events.
            config: By default that of `train`.
        """
        if labels is None and self.study.events.empty:
            labels = self.get_box_labels(sorted(set(self.study.boxes["label"])))
        elif labels is None:
            labels = Labels(self.study, self.study.classes)
        config = config or SplitConfig()
        split = split_study(
            self.study,
            labels,
            self.contents.copies,
            config.by,
            config.test,
            config.val,
            config.seed,
            config.folds,
            config.fractions,
            self.digests,
        )
        if self.source_digests:
            held_out_files = [*split.list_files("val"), *split.list_files("test")]
            check_composed_split(self.contents, held_out_files, self.source_digests, self.source_entries)
        return split

    def load_split(self, run_directory: Path, record: Mapping[str, Any], requires_test: bool) -> Split | None:
        """Return the stored split of a run that has a checkpoint, since a new one may differ; else None.

        Args:
            run_directory: The run's `out`.
            record: Its `run.json`; empty if that has another identity.
            requires_test: Whether a stored split with no test recordings is damaged.
        """
        if "split" not in record or not any(run_directory.glob("*.ckpt")):
            return None
        assignments = read_split_assignments(run_directory / "split.csv", self.study.files, requires_test)
        if assignments is None:
            return None
        message = describe_separated_copies(assignments[assignments.ne(UNUSED)], self.contents.copies)
        return Split(assignments, record["split"], record["held_out"], [message] if message else [])

    def get_levels(self, level: str, both: bool) -> TracksByLevel:
        """Return the tracks at `level`, and with `both`, also at the other level if the study has it."""
        if level == "track" and not self.has_tracked_events:
            raise InputError("level=track needs events that are tied to tracks with boxes. Use level=scene.")
        if level not in ("auto", "scene", "track"):
            raise InputError(f"level={level} is not for behaviour models. Use scene or track.")
        all_levels: TracksByLevel = {"scene": None}
        if self.has_tracked_events:
            all_levels = {"track": self.tracks, "scene": None}
        main_level = next(iter(all_levels)) if level == "auto" else level
        return {main_level: all_levels[main_level], **(all_levels if both else {})}

    def get_box_labels(self, labels: list[str], sources: Collection[str] = SOURCES) -> Labels:
        """Return the recordings that were reviewed for boxes, with an empty event per box label."""
        files = DetectionAnnotations(self.study, labels, sources).files
        events = self.study.boxes[["file", "label"]].drop_duplicates().assign(start=0.0, end=0.0)
        return Labels(Study(self.study.root, self.study.select_files(files).recordings, events), labels)

    def select_test_files(
        self, labels: Labels, files: Collection[str], sources: Collection[str]
    ) -> list[str]:
        """Return those of `files` that are reviewed in `labels`, which were read from `sources`.

        Raises InputError if there is none.
        """
        test_files = sorted(set(files) & set(labels.files))
        if not test_files:
            raise InputError(
                f"No test recording has an interval in reviewed.csv with source {format_values(sources)}. "
                "Other sources are a biased sample. To test on them anyway, set "
                "data.test_sources=[full,proposal,model]."
            )
        return test_files
