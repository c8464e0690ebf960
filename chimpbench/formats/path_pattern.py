"""Extraction of metadata, such as the site and year, from recordings' paths with path_pattern=."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from chimpbench.errors import InputError
from chimpbench.formats.columns import normalize_metadata, to_metadata_name
from chimpbench.formats.diagnostics import Diagnostics
from chimpbench.formats.recording_index import remove_media_suffix
from chimpbench.formats.records import AnnotatedRecording

DATETIME_FIELDS = ("year", "month", "day", "hour", "minute", "second")


def _compile_path_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `{site}/{year}/*` to match the end of a path. A `pattern` with named groups is a regex."""

    def translate_token(token: re.Match[str]) -> str:
        if name := token[1]:
            digits = r"\d{4}" if name == "year" else r"\d{1,2}"
            return f"(?P<{name}>{digits if name in DATETIME_FIELDS else '[^/]+?'})"
        return {"**/": "(?:[^/]*/)*", "**": ".*", "*": "[^/]*", "\\": "/"}.get(token[0], re.escape(token[0]))

    text = pattern
    if "(?P<" not in pattern:
        text = "(?:^|/)" + re.sub(r"\{(\w+)\}|\*\*/?|.", translate_token, pattern) + "$"
    try:
        expression = re.compile(unicodedata.normalize("NFC", text), re.IGNORECASE)
    except re.error as error:
        raise InputError(f"path_pattern={pattern}: {error.msg}.") from None
    if not expression.groupindex:
        raise InputError(f"path_pattern={pattern} has no field. Write something like {{site}}/{{year}}/*.")
    return expression


def apply_path_pattern(
    diagnostics: Diagnostics, recordings: Sequence[AnnotatedRecording], pattern: str
) -> None:
    """Add the fields that `pattern` captures in each recording's path to its metadata."""
    expression = _compile_path_pattern(pattern)
    unmatched_paths = []
    for recording in recordings:
        path = unicodedata.normalize(
            "NFC", (recording.media_properties.path or Path(recording.file)).as_posix()
        )
        match = expression.search(remove_media_suffix(path)) or expression.search(path)
        if not match:
            unmatched_paths.append(path)
            continue
        fields = normalize_metadata(
            {to_metadata_name(name): text for name, text in match.groupdict("").items()}
        )
        if all(name in fields for name in DATETIME_FIELDS[:5]):
            try:
                time_fields = [int(fields.pop(name, 0)) for name in DATETIME_FIELDS]
                fields["recorded_at"] = datetime(*time_fields).isoformat()  # type: ignore[arg-type]
            except ValueError as error:
                raise InputError(
                    f"path_pattern={pattern} gives an invalid time for {path} ({error})."
                ) from None
        recording.metadata |= fields
    if unmatched_paths and len(unmatched_paths) == len(recordings):
        raise InputError(
            f"path_pattern={pattern} matches no recording, such as {unmatched_paths[0]}. "
            "It must cover the end of the path, file name included, as {site}/{year}/* does."
        )
    for path in unmatched_paths:
        diagnostics.add_warning("path_pattern does not match it", path)
