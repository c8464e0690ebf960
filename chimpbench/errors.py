"""Errors that the user can fix. The command line prints these without a traceback."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

MAX_EXAMPLES = 10
MEDIA_ROOT_HINT = "If the recordings have moved, add media_root= with their new directory."


class InputError(Exception):
    """A config value or a file is invalid. The message names the location and the fix."""


class MediaError(InputError):
    """One recording cannot be read. A batch records it and continues."""


@dataclass(frozen=True)
class ValidationIssue:
    """One error or warning about an input file.

    Attributes:
        location: The file, or a description of the position in it if `line` is None.
        kind: A short category shared by all issues with the same cause, by which long lists are truncated.
        message: The cause and its fix.
        is_fatal: False for a warning.
        line: The one-based line number in `location`, for an issue about one row.
    """

    location: str
    kind: str
    message: str
    is_fatal: bool = True
    line: int | None = None

    def __str__(self) -> str:
        line_suffix = "" if self.line is None else f" line {self.line}"
        return f"{self.location}{line_suffix}: {self.message}"


class TableError(InputError):
    """All the issues of some tables."""

    def __init__(self, issues: list[ValidationIssue]) -> None:
        super().__init__(issues)
        self.issues = issues

    def __str__(self) -> str:
        return "\n".join(summarise_issues(self.issues))


def summarise_issues(issues: Iterable[ValidationIssue]) -> list[str]:
    """Return a line for each of the first few issues of every kind, and a count of the rest."""
    counts: Counter[str] = Counter()
    lines = []
    for issue in issues:
        counts[issue.kind] += 1
        if counts[issue.kind] <= MAX_EXAMPLES:
            lines.append(str(issue))
    omitted_counts = {kind: count - MAX_EXAMPLES for kind, count in counts.items() if count > MAX_EXAMPLES}
    return lines + [f"... and {count:,} more: {kind}" for kind, count in omitted_counts.items()]


def format_values(values: Iterable[object]) -> str:
    """Return the first few values, quoted, for a message."""
    names = [repr(str(value)) for value in values]
    rest = f" and {len(names) - MAX_EXAMPLES:,} more" if len(names) > MAX_EXAMPLES else ""
    return ", ".join(names[:MAX_EXAMPLES]) + rest
