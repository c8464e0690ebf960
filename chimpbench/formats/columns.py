"""Selection of an annotation's label fields, and conversion of its other fields to attributes."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from chimpbench.errors import InputError
from chimpbench.formats.column_names import ANNOTATOR_NAMES, is_label_name, is_measurement, is_metadata_name
from chimpbench.formats.records import Attributes
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import AnnotationTable, format_all_names, normalize_name, parse_decimal
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.table_schemas import SCHEMAS
from chimpbench.study.value_parsing import BOOLEAN_VALUES

ROLE_NAMES = {
    "individual": ("individual", "subject", "caller"),
    "track": ("track", "track id"),
    "score": (
        *("score", "confidence", "conf", "probability", "prob", "logit"),
        *("confidence score", "detection score", "detection confidence", "model score"),
    ),
    "offscreen": ("offscreen",),
}
MAX_RATING = 10

_RESERVED_COLUMNS = {
    "frame",
    *SCHEMAS["events"].required,
    *SCHEMAS["events"].optional,
    *SCHEMAS["boxes"].required,
    *SCHEMAS["boxes"].optional,
}
_RESERVED_RECORDING_COLUMNS = {"file", "status", "error", "duration", "scores", "width", "height"}
_KNOWN_RECORDING_COLUMNS = {normalize_column_name(name): name for name in SCHEMAS["recordings"].known}


def select_label_fields(
    source: Source,
    location: object,
    fields: Iterable[str],
    candidates: Sequence[str],
    preferred_names: Collection[str] = (),
) -> list[str]:
    """Return the fields that form the label: those in label=, or else the only plausible candidate.

    Args:
        source: The annotation file.
        location: The prefix of error messages and warnings.
        fields: The fields that label= may name.
        candidates: The non-empty fields that have no other role.
        preferred_names: The format's conventional label fields. Candidates among them take precedence.
    """
    source.import_state.supports_label_option = True
    requested_names = source.options.label
    if not requested_names:
        return infer_label_fields(source, location, candidates, preferred_names)
    fields_by_key = {normalize_name(field): field for field in fields}
    for name in requested_names:
        if normalize_name(name) not in fields_by_key:
            field_names = format_all_names(fields_by_key.values())
            raise InputError(f"{location}: label={name} is not among {field_names}.")
    return [fields_by_key[normalize_name(name)] for name in requested_names]


def infer_label_fields(
    source: Source, location: object, candidates: Sequence[str], preferred_names: Collection[str]
) -> list[str]:
    """Return at most one label field, without consulting label=. See `select_label_fields`."""
    preferred_keys = set(map(normalize_name, preferred_names))
    label_fields = [field for field in candidates if normalize_name(field) in preferred_keys]
    label_fields = label_fields or [field for field in candidates if not is_metadata_name(field)]
    if len(label_fields) > 1:
        raise InputError(
            f"{location}: the label could be {format_all_names(label_fields)}. Choose with label=NAME."
        )
    if label_fields and len(candidates) > 1 and not preferred_names:
        source.diagnostics.add_warning(
            f"the label was taken from {label_fields[0]!r}. Choose another with label=", location
        )
    return label_fields


def join_label_fields(row: Mapping[str, Any], fields: Sequence[str]) -> str:
    """Return the non-empty values of `fields` in `row`, joined by spaces."""
    if len(fields) == 1:
        return row.get(fields[0], "")
    return " ".join(filter(None, (row.get(field) for field in fields)))


def to_attribute_name(field: str) -> str:
    """Return the attribute name for a pass-through field, prefixed if it collides with a reserved column."""
    return f"original {field}" if normalize_column_name(field) in _RESERVED_COLUMNS else field


def to_metadata_name(field: str) -> str:
    """Return the `recordings.csv` column for a field, prefixed if it collides with a reserved column."""
    return f"original {field}" if normalize_column_name(field) in _RESERVED_RECORDING_COLUMNS else field


def normalize_metadata(metadata: dict[str, str]) -> dict[str, str]:
    """Return the non-empty values of `metadata`, with known columns in canonical form: `Year` as `year`."""
    normalized = {
        _KNOWN_RECORDING_COLUMNS.get(normalize_column_name(name), name): text
        for name, text in metadata.items()
        if text
    }
    if normalized.get("recorded_at") == "NA":  # R's missing value
        del normalized["recorded_at"]
    return normalized


def to_cell_text(value: object) -> str:
    """Convert a JSON value to cell text. Check boxes, stored as {name: true}, become the checked names."""
    if isinstance(value, dict):
        return ", ".join(name for name, is_checked in value.items() if is_checked)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()


def extract_attributes(fields: Mapping[str, str], used_fields: Collection[str] = ()) -> Attributes:
    """Convert a shape's `fields` to attributes. A field in `ROLE_NAMES` with a valid value gets that role."""
    attributes: Attributes = {}
    for field, text in fields.items():
        if not text or field in used_fields:
            continue
        role = get_column_role(field)
        if role is None or not _matches_role(role, [text]):
            attributes[to_attribute_name(field)] = text
        else:
            _set_role_value(attributes, role, text)
    return attributes


def get_column_role(field: str) -> str | None:
    """Return the key of `ROLE_NAMES` that lists `field`, or None."""
    key = normalize_name(field)
    for role, names in ROLE_NAMES.items():
        if key in map(normalize_name, names):
            return role
    return None


class RowReader:
    """Reads the label and attributes of a row from the columns that the format's reader has not consumed.

    Args:
        source: The annotation file.
        table: One of its tables.
        used_columns: The columns that the format's reader consumes.
        non_label_columns: Pass-through columns that cannot be the label.
        preferred_names: For `select_label_fields`; None if the rows have no label column.
    """

    def __init__(
        self,
        source: Source,
        table: AnnotationTable,
        used_columns: Collection[str | None],
        non_label_columns: Collection[str] = (),
        preferred_names: Collection[str] | None = (),
    ) -> None:
        used_columns = set(used_columns)
        columns = [name for name, cells in table.texts.items() if name not in used_columns and any(cells)]
        self._source = source
        self._annotator_column = _find_annotator_column(source, table)
        self._roles = _assign_roles(source, table, columns)
        columns = [column for column in columns if column not in self._roles]
        self._label_columns = []
        source.import_state.supports_label_option |= preferred_names is not None
        if preferred_names is not None and len(table):
            excluded_columns = set(non_label_columns)
            candidates = [column for column in columns if column not in excluded_columns]
            if not source.options.label:
                candidates = _find_label_candidates(source, table, candidates, preferred_names)
            self._label_columns = select_label_fields(
                source, table.location, table.columns, candidates, preferred_names
            )
        # R writes NA in every empty cell, so NA is a name only in a column that has empty cells too.
        self._missing_values = {column: "" if "" in table.texts[column] else "NA" for column in self._roles}
        self._attribute_names = {
            column: to_attribute_name(column) for column in columns if [column] != self._label_columns
        }

    def read_label(self, row: Mapping[str, Any]) -> str:
        return join_label_fields(row, self._label_columns)

    def select_annotator(self, row: Mapping[Any, Any]) -> bool:
        """Set the source's annotator from `row`, and return whether annotator= selects the row."""
        if self._annotator_column is None:
            return True
        return self._source.select_annotator(row[self._annotator_column], self.read_label(row))

    def read_attributes(self, row: Mapping[str, Any]) -> Attributes:
        attributes = {name: row[column] for column, name in self._attribute_names.items() if row[column]}
        for column, role in self._roles.items():
            if row[column] != self._missing_values[column]:
                _set_role_value(attributes, role, row[column])
        return attributes


def _assign_roles(source: Source, table: AnnotationTable, columns: Collection[str]) -> dict[str, str]:
    """Return the role of each of `columns` that has one. Mark `source` as model output if it has scores."""
    roles: dict[str, str] = {}
    for role, names in ROLE_NAMES.items():
        requested_names = source.options.columns.get(role)
        column = table.require_column(requested_names[0]) if requested_names else table.find_column(*names)
        if column is None:
            continue
        if column in columns:
            if _matches_role(role, set(table.texts[column]), is_bounded=not requested_names):
                roles[column] = role
            elif requested_names:
                raise InputError(
                    f"{table.location}: the column {column!r} does not hold a {role} on every row."
                )
            else:
                message = f"{column!r} is not always a {role}, so it is imported as a plain column"
                source.diagnostics.add_warning(message, table.location)
        if role == "score" and _has_model_scores(table.texts[column], column in roles):
            source.mark_model_output()
    return roles


def _find_annotator_column(source: Source, table: AnnotationTable) -> str | None:
    column = table.find_column(*ANNOTATOR_NAMES)
    selected = source.options.annotator
    if column and selected and source.options.annotations.is_file() and not table.name:
        annotators = dict.fromkeys(table.texts[column])
        if selected.casefold() not in map(str.casefold, annotators):
            raise InputError(
                f"{table.location}: annotator={selected} is not among {format_all_names(annotators)}."
            )
    return column


def _find_label_candidates(
    source: Source, table: AnnotationTable, columns: Sequence[str], preferred_names: Collection[str]
) -> list[str]:
    """Return the columns that can be the label. Raise if none has a name typical of a label column."""
    preferred_keys = {"annotation", "label", *map(normalize_name, preferred_names)}
    candidates = []
    has_label_name = False
    for column in columns:
        is_text = not is_measurement(table.texts[column])
        if normalize_name(column) in preferred_keys or (is_text and is_label_name(column)):
            has_label_name = True
            candidates.append(column)
        elif is_text and not is_metadata_name(column):
            candidates.append(column)
    if has_label_name:
        return candidates
    if source.options.default_label:
        return []
    # A numeric column is ambiguous: it can contain class ids or counts of calls.
    numeric_columns = [column for column in columns if is_label_name(column)]
    if not candidates and all({*table.texts[column]} <= {"", "NA"} for column in numeric_columns):
        return numeric_columns
    candidates += numeric_columns
    raise InputError(
        f"{table.location}: no column is clearly the label. Choose from {format_all_names(candidates)} with "
        "label=NAME, or give every row the same label with default_label=."
    )


def _has_model_scores(cells: Sequence[str], is_score: bool) -> bool:
    """Return whether a score column is model output. Percentages and logits are; a 1-10 rating is not."""
    if not cells:
        return True  # a detector's table for a recording without detections
    try:
        values = [value for value in map(parse_decimal, set(cells)) if not math.isnan(value)]
    except ValueError:
        return False
    return any(is_score or not (value.is_integer() and 0 <= value <= MAX_RATING) for value in values)


def _matches_role(role: str, texts: Iterable[str], is_bounded: bool = True) -> bool:
    """Return whether all `texts` are valid for `role`. A `Confidence` of "high" or 4 is not a score."""
    try:
        values = [_parse_role_value(role, text) for text in texts if text]
    except (KeyError, ValueError):
        return False
    return not (role == "score" and is_bounded and any(value < 0 or value > 1 for value in values))


def _parse_role_value(role: str, text: str) -> Any:
    if role == "score":
        return parse_decimal(text)
    return BOOLEAN_VALUES[text.casefold()] if role == "offscreen" else text


def _set_role_value(attributes: Attributes, role: str, text: str) -> None:
    """Set `attributes[role]` to the parsed `text`, unless it is a missing score."""
    value = _parse_role_value(role, text)
    if not (role == "score" and math.isnan(value)):
        attributes[role] = value
