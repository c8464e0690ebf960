"""The options of an import. `conf/import.yaml` documents each."""

from dataclasses import dataclass, field
from pathlib import Path

Size = tuple[int, int]

UNLABELLED = "unlabelled"


@dataclass(frozen=True)
class ImportOptions:
    """The validated options of an import. An empty list or None leaves the choice to the reader.

    Without `has_annotations`, `annotations` is the same as `media`, and no annotation file is read.
    """

    annotations: Path
    output_directory: Path
    media: Path | None = None
    has_annotations: bool = True
    format: str | None = None
    encoding: str = "utf-8"
    add: bool = False
    overwrite: bool = False
    skip_invalid: bool = False
    missing_media: str = "refuse"

    label: list[str] = field(default_factory=list)
    default_label: str | None = None
    rename_labels: dict[str, str] = field(default_factory=dict)
    drop_labels: list[str] = field(default_factory=list)
    keep_labels: list[str] = field(default_factory=list)
    tiers: list[str] = field(default_factory=list)
    annotator: str | None = None
    behaviour_attribute: str | None = None
    min_score: float | None = None

    class_columns: list[str] = field(default_factory=list)
    label_separator: str | None = None
    class_depth: int | None = None
    unknown_labels: list[str] = field(default_factory=list)

    reviewed: str = "annotated"
    reviewed_labels: list[str] = field(default_factory=list)
    reviewed_source: str | None = None

    proposals: Path | None = None
    metadata: Path | None = None
    metadata_columns: list[str] = field(default_factory=list)
    path_pattern: str | None = None
    timezone: str | None = None
    recorder_timezone: str | None = None

    sheet: str | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)
    phases: list[str] = field(default_factory=list)
    time_unit: str | None = None

    observations: list[str] = field(default_factory=list)
    time_offset: float | None = None

    fps: float | None = None
    size: Size | None = None
    duration: float | None = None

    @property
    def has_time_options(self) -> bool:
        """Whether an option describes a table's time columns."""
        has_time_columns = any(self.columns.get(role) for role in ("start", "end", "duration"))
        return bool(has_time_columns or self.phases or self.time_unit)

    def resolve_label(self, label: str) -> str | None:
        """Apply default_label= and rename_labels=. Return None if the label filters exclude the label."""
        label = label or self.default_label or UNLABELLED
        clean_label = replace_non_breaking_spaces(label)
        new_label = self.rename_labels.get(label, self.rename_labels.get(clean_label, clean_label))
        spellings = {label, clean_label, new_label}
        if not spellings.isdisjoint(self.drop_labels):
            return None
        return new_label if not self.keep_labels or not spellings.isdisjoint(self.keep_labels) else None


def replace_non_breaking_spaces(label: str) -> str:
    """Return `label` with plain spaces for those that come with text pasted from a web page or a document."""
    return label.replace("\u00a0", " ").replace("\u202f", " ")
