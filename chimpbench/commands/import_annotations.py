"""`chimpbench import`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import available_timezones

import pandas as pd
import webencodings
from pydantic import AfterValidator, BeforeValidator, Field

from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import (
    ImageSize,
    Names,
    OptionalPath,
    Text,
    to_absolute_path,
    to_string_list,
)
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import CommandConfig
from chimpbench.console import log_warning, print_result, print_table
from chimpbench.errors import InputError
from chimpbench.formats.importing import SKIPPED_FILE, ImportResult, import_study
from chimpbench.formats.options import ImportOptions
from chimpbench.formats.proposals import find_proposals
from chimpbench.formats.registry import READERS
from chimpbench.study.recording_labels import has_recording_labels

DEFAULT_OUTPUT_DIRECTORY = "study"
COLUMN_ROLES = ("file", "start", "end", "duration", "individual", "track", "score")
MAX_PRINTED_LABELS = 30
# The keys that have an effect without annotations=.
MEDIA_KEYS = (
    *("annotations", "media", "out", "add", "overwrite", "metadata", "encoding", "path_pattern"),
    *("timezone", "recorder_timezone", "reviewed", "reviewed_labels", "reviewed_source"),
)


def _require_existing_path(path: Path | None) -> Path | None:
    if path is not None and not path.exists():
        raise ValueError(f"no such file or directory: {path}")
    return path


def _resolve_format(name: str) -> str:
    if name.lower() not in READERS:
        raise ValueError(f"use one of {', '.join(sorted(READERS))}, or null")
    return name.lower()


def _resolve_encoding(name: str) -> str:
    encoding = webencodings.lookup(name.replace("latin-1", "latin1"))
    if encoding is None:
        raise ValueError("unknown encoding. Try windows-1252, macintosh or utf-16le")
    return str(encoding.name)


def _require_known_timezone(name: str) -> str:
    if name and name not in available_timezones():
        raise ValueError("unknown time zone. Use an IANA name, such as Africa/Conakry")
    return name


def _parse_label_mapping(value: object) -> dict[str, str]:
    new_labels = {}
    for pair in to_string_list(value):
        old_label, _, new_label = pair.rpartition("=")
        if not (old_label.strip() and new_label.strip()):
            raise InputError(f'rename_labels has {pair!r}. Write "rename_labels=[old=new,other=new]".')
        new_labels[old_label.strip()] = new_label.strip()
    return new_labels


OptionalExistingPath = Annotated[OptionalPath, AfterValidator(_require_existing_path)]


class ImportConfig(CommandConfig):
    """The config of `import`. A field has the name of the `ImportOptions` field that it sets."""

    annotations: OptionalExistingPath
    media: OptionalExistingPath
    proposals: OptionalExistingPath
    output_directory: OptionalPath = Field(validation_alias="out")
    format: Annotated[Text, AfterValidator(_resolve_format)] | None
    encoding: Annotated[Text, AfterValidator(_resolve_encoding)]
    add: bool
    overwrite: bool
    skip_invalid: bool
    missing_media: Literal["refuse", "skip", "keep"]

    label: Names
    default_label: Text | None
    rename_labels: Annotated[dict[str, str], BeforeValidator(_parse_label_mapping)]
    drop_labels: Names
    keep_labels: Names
    tiers: Names
    annotator: Text | None
    behaviour_attribute: Text | None
    min_score: float | None

    class_columns: Names
    label_separator: Text | None
    class_depth: int | None = Field(ge=1)
    unknown_labels: Names

    reviewed: Literal["annotated", "all"]
    reviewed_labels: Names
    reviewed_source: Literal["full", "proposal", "model"] | None

    metadata: OptionalExistingPath
    path_pattern: Text | None
    metadata_columns: Names
    timezone: Annotated[Text, AfterValidator(_require_known_timezone)] | None
    recorder_timezone: Text | None

    sheet: Text | None
    file_column: Names
    start_column: Names
    end_column: Names
    duration_column: Names
    phases: Names
    individual_column: Names
    track_column: Names
    score_column: Names
    time_unit: Literal["s", "ms", "frames"] | None

    observations: Names
    time_offset: float | None

    fps: float | None = Field(ge=1e-6)
    size: ImageSize | None
    duration: float | None = Field(ge=1e-6)


def import_annotations(
    *overrides: Override, config_dir: ConfigDir = None, **keywords: object
) -> ImportResult:
    """Create a study from annotation files, or from media alone. See `chimpbench import --help`."""
    config = load_config("import", ImportConfig, overrides, keywords, config_dir)
    options = _build_options(config)
    _check_output_directory(options, is_default=config.output_directory is None)
    result = import_study(options)
    _print_summary(result)
    return result


def _build_options(config: ImportConfig) -> ImportOptions:
    if not config.annotations:
        _validate_media_import(config)
    if config.add and config.overwrite:
        raise InputError("add=true keeps the study in out, and overwrite=true replaces it. Choose one.")
    if config.label and config.class_columns:
        raise InputError(
            "label= names a column of labels, and class_columns= a column per class. Choose one."
        )
    search_paths = [path for path in (config.proposals, config.annotations, config.media) if path]
    proposals = find_proposals(*search_paths) if config.annotations else None
    if config.proposals and not proposals:
        raise InputError(f"proposals={config.proposals}: give the directory that propose wrote.")
    if proposals and config.reviewed == "all":
        raise InputError("reviewed=all: of proposals, only the clips that were checked count as reviewed.")
    option_names = {field.name for field in fields(ImportOptions)}
    arguments = {name: value for name, value in config if name in option_names}
    arguments["annotations"] = config.annotations or config.media
    arguments["has_annotations"] = config.annotations is not None
    arguments["proposals"] = proposals
    arguments["output_directory"] = config.output_directory or to_absolute_path(DEFAULT_OUTPUT_DIRECTORY)
    arguments["columns"] = {role: getattr(config, f"{role}_column") for role in COLUMN_ROLES}
    if proposals:
        arguments["media"] = None  # a proposal's clips are matched by name
    return ImportOptions(**arguments)


def _validate_media_import(config: ImportConfig) -> None:
    if not config.media:
        raise InputError("import needs annotations=..., media=... or both. See `chimpbench import --help`.")
    if unused_keys := [key for key in config.composed.overrides if key not in MEDIA_KEYS]:
        raise InputError(f"{unused_keys[0]}= applies only with annotations=. Give that, or remove it.")


def _check_output_directory(options: ImportOptions, is_default: bool) -> None:
    """Reject an input directory as `out`. A subdirectory of one is allowed if the user names it."""
    output_directory = options.output_directory
    is_study = (output_directory / "recordings.csv").exists()
    for key, path in (("annotations", options.annotations), ("media", options.media)):
        if path is None or (is_study if key == "media" else not options.has_annotations):
            continue
        input_directory = path if path.is_dir() else path.parent
        if output_directory == input_directory or (is_default and output_directory.is_relative_to(path)):
            raise InputError(
                f"{output_directory} is in the {key} directory, which is never written to. "
                "Choose another out=."
            )


def _print_summary(result: ImportResult) -> None:
    study = result.study
    if result.formats:
        counts = (f"{count:,} {name}" for name, count in result.formats.items())
        print_result(f"Files read: {', '.join(counts)}")
    _print_label_counts("events", study.events["label"])
    _print_label_counts("boxes", study.boxes["label"])
    if has_recording_labels(study):
        print_result("Each event labels a whole recording.")
    result.diagnostics.print_summary()
    for file, reason in result.failed.items():
        log_warning(f"{file}: {reason}. It is listed as failed.")
    reviewed_count = len(study.recordings) if study.reviewed is None else study.reviewed["file"].nunique()
    hint = f" {SKIPPED_FILE} lists what was skipped." if (study.root / SKIPPED_FILE).exists() else ""
    print_result(
        f"{study.root} has {len(study.recordings):,} recordings ({reviewed_count:,} reviewed), "
        f"{len(study.events):,} events and {len(study.boxes):,} boxes.{hint}"
    )


def _print_label_counts(table_name: str, labels: pd.Series) -> None:
    counts = labels.value_counts()
    rows = list(counts.head(MAX_PRINTED_LABELS).items())
    other_counts = counts.iloc[MAX_PRINTED_LABELS:]
    if len(other_counts):
        rows.append((f"{len(other_counts):,} others", other_counts.sum()))
    if rows:
        print_table(["label", table_name], rows)
