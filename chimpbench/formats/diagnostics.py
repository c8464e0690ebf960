"""The skipped annotations, warnings and errors of an import or export."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from chimpbench.console import log_warning, print_result
from chimpbench.errors import ValidationIssue, format_values

MAX_LISTED_SKIPPED_ROWS = 1_000_000


class SkippedRow(NamedTuple):
    """A row of `skipped.csv`. The field names are its column names; `place` is the location in the file."""

    annotation_file: str
    place: str
    reason: str
    label: str = ""


@dataclass
class Diagnostics:
    """A collector of the diagnostics of one command.

    Attributes:
        skipped: The annotations that were not imported or exported.
        unlisted_counts: By reason, how many more an export skipped once `skipped` was full.
        warnings: The number of occurrences of each warning.
        first_locations: The location of each warning's first occurrence.
        issues: The errors that fail the command.
        other_files: Files in the annotation directory that contain no annotations, such as a README.
    """

    skipped: list[SkippedRow] = field(default_factory=list)
    unlisted_counts: Counter[str] = field(default_factory=Counter)
    warnings: Counter[str] = field(default_factory=Counter)
    first_locations: dict[str, str] = field(default_factory=dict)
    issues: list[ValidationIssue] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)

    def add_warning(self, text: str, location: object, count: int = 1) -> None:
        if text not in self.warnings:
            self.first_locations[text] = str(location)
        self.warnings[text] += count

    def add_skipped_rows(self, row: SkippedRow, count: int) -> None:
        """Record `count` equal rows, of which those beyond `MAX_LISTED_SKIPPED_ROWS` are only counted."""
        listed_count = min(count, max(0, MAX_LISTED_SKIPPED_ROWS - len(self.skipped)))
        self.skipped += [row] * listed_count
        self.unlisted_counts[row.reason] += count - listed_count

    def count_skipped_by_reason(self) -> Counter[str]:
        return Counter(row.reason for row in self.skipped) + self.unlisted_counts

    def print_summary(self) -> None:
        if self.other_files:
            names = format_values(path.name for path in self.other_files)
            print_result(f"Files not read as annotations: {len(self.other_files):,} ({names})")
        for reason, count in self.count_skipped_by_reason().most_common():
            print_result(f"Skipped {count:,}: {reason}")
        for text, count in self.warnings.items():
            count_suffix = f" and {count - 1:,} more" if count > 1 else ""
            log_warning(f"{self.first_locations[text]}{count_suffix}: {text}")
