"""Converting overrides, as users type them, to Hydra's grammar."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from chimpbench.errors import InputError

Override = str | Mapping[str, object]

# Hydra's grammar would reject `Bossou (2012)` and read `2012_01` as a number, so these keys are quoted.
PATH_KEYS = {
    *("root", "out", "input", "checkpoint", "predictions", "annotations", "media", "dir", "init"),
    *("metadata", "path_pattern", "cutouts", "backgrounds", "detector", "gate", "proposals", "embeddings"),
    *("identifier", "query", "negative", "review", "calibration", "deployments", "studies"),
}
PATH_LIST_KEYS = {"root", "checkpoint", "query", "negative", "studies"}
NAME_KEYS = {
    *("by", "test", "val", "classes", "label", "backbone", "project", "entity", "group"),
    *("resample", "baseline", "parts", "files", "duration_by", "effort", "reward", "counts"),
    *("default_label", "rename_labels", "drop_labels", "keep_labels", "reviewed_labels", "tiers"),
    *("behaviour_attribute", "metadata_columns", "sheet", "phases", "file_column", "start_column"),
    *("end_column", "duration_column", "individual_column", "track_column", "score_column", "label_column"),
    *("reviewer", "site", "first_day", "last_day", "species", "title", "contact"),
}

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_LIST_ITEM = re.compile(rf"\s*({_QUOTED}|\[(?:{_QUOTED}|[^\]])*\]|[^,]*?)\s*(?:,|$)")
_HYDRA_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle)\(.*\)")
# With a dot, Hydra would replace the whole node with the option's name.
_GROUP_WITH_DOT = re.compile(r"^model\.(features|sequence|loss|fusion|network|module)=(?!\{)")


def to_hydra_overrides(overrides: Sequence[Override], sweep: bool = False) -> list[str]:
    """Return `overrides` in Hydra's grammar, with paths, column names and group values taken literally."""
    arguments = []
    for override in overrides:
        if isinstance(override, str):
            arguments.append(_quote_override(override, sweep))
        else:
            arguments += [f"{key}={_format_value(value)}" for key, value in override.items()]
    return [_GROUP_WITH_DOT.sub(r"model/\1=", argument) for argument in arguments]


def quote_value(text: str) -> str:
    """Return any text as one value in Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def unquote_value(value: str) -> str:
    """Return a value in Hydra's grammar without its quotes."""
    return re.sub(_QUOTED, lambda match: re.sub(r"\\(['\"\\])", r"\1", match[0][1:-1]), value)


def _quote_override(override: str, sweep: bool) -> str:
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise InputError(
            f"{override!r} is not key=value. Write settings like data.root=study, with no dashes and no "
            "spaces around the =. Put quotes around one that contains spaces. --help lists them."
        )
    name = key.lstrip("+~").rpartition(".")[2]
    if name not in PATH_KEYS | NAME_KEYS or _HYDRA_FUNCTION.fullmatch(value):
        return override
    if not value:
        raise InputError(f"{key}= has no value.")
    if name in PATH_KEYS:
        items = _split_paths(value) if sweep else [value]
        return f"{key}=" + ",".join(_quote_path(item, name in PATH_LIST_KEYS) for item in items)
    items = _split_items(value) if sweep else [value]
    return f"{key}=" + ",".join(_quote_item(item, allows_list=True) for item in items)


def _split_paths(text: str) -> list[str]:
    """Split `text` at its commas, except those in an existing path, a list or quotes."""
    items = []
    while text := text.strip():
        ends = [len(text), *(index for index in reversed(range(len(text))) if text[index] == ",")]
        end = next((end for end in ends if end and _is_existing_item(text[:end].rstrip())), None)
        item = text[:end] if end else _LIST_ITEM.findall(text)[0]
        items.append(item.rstrip())
        text = text[len(item) :].lstrip().removeprefix(",")
    return [item for item in items if item]


def _is_existing_item(text: str) -> bool:
    """Whether `text` is an existing path, or a list of them."""
    if _is_existing_path(text):
        return True
    return _is_list(text) and all(map(_is_existing_path, _split_paths(text[1:-1])))


def _is_existing_path(text: str) -> bool:
    with suppress(OSError, RuntimeError):  # the name is too long, or `~user` is unknown
        return Path(text).expanduser().exists()
    return False


def _is_list(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def _quote_path(value: str, allows_list: bool) -> str:
    if allows_list and _is_list(value) and not _is_existing_path(value):
        return f"[{','.join(_quote_path(item, allows_list=False) for item in _split_paths(value[1:-1]))}]"
    return _quote_item(value, allows_list=False)


def _split_items(text: str) -> list[str]:
    return [item for item in _LIST_ITEM.findall(text) if item]


def _quote_item(value: str, allows_list: bool) -> str:
    if value == "null" or re.fullmatch(_QUOTED, value):
        return value
    if allows_list and _is_list(value):
        items = [_quote_item(item, allows_list=False) for item in _split_items(value[1:-1])]
        return f"[{','.join(items)}]"
    return quote_value(value)


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, str | PathLike):
        return quote_value(str(value))
    return "null" if value is None else str(value)


def list_override_keys(overrides: Iterable[str]) -> set[str]:
    """Return the keys and config groups that `overrides` set, add or remove."""
    return {override.lstrip("+~").partition("=")[0] for override in overrides}
