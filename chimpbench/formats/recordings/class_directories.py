"""A directory per class, such as `drumming/a.wav` or `train/drumming/a.wav`."""

import filecmp
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from chimpbench.errors import InputError, format_values
from chimpbench.files import compute_content_digest
from chimpbench.formats.recordings.labelling import (
    add_recording_label,
    get_split_name,
    mark_recording_reviewed,
)
from chimpbench.formats.source import Source

# Its source is the annotation directory itself, and never a file.
SUFFIXES: frozenset[str] = frozenset()
LABELS_RECORDINGS = True

_SPLIT_ORDER = ("train", "val", "test", "")


class _Entry(NamedTuple):
    """A media file, with the label and split of its directories. Each is "" if the path has none."""

    path: Path
    label: str
    split: str


def recognises(source: Source) -> bool:
    """Return whether `source` is a directory that has media in a subdirectory."""
    return any(path.parent != source.path for path in source.import_state.media_among_annotations)


def read(source: Source) -> None:
    """Label each media file with the name of its class directory. Copies of a file are one recording."""
    if not recognises(source):
        source.require_format(source.path.is_dir(), "a directory, which format=class_directories needs")
        raise InputError(f"{source.path}: format=class_directories needs subdirectories that hold media.")
    entries = _list_entries(source)
    _check_media_option(source, entries)
    copy_paths: set[Path] = set()
    for copies in _group_copies(entries):
        # The first copy represents the others: a labelled one, in the earliest split.
        copies.sort(key=lambda entry: (not entry.label, _SPLIT_ORDER.index(entry.split)))
        _read_copies(source, copies)
        copy_paths.update(entry.path for entry in copies[1:])
    source.import_state.exclude_media(copy_paths)


def _list_entries(source: Source) -> list[_Entry]:
    paths = source.import_state.media_among_annotations
    directories = {path: path.relative_to(source.path).parts[:-1] for path in paths}
    class_depth = source.options.class_depth or _infer_class_depth(source, set(directories.values()) - {()})
    entries = []
    for path, names in directories.items():
        label = names[class_depth - 1].strip() if len(names) >= class_depth else ""
        other_names = (*names[: class_depth - 1], *names[class_depth:])
        entries.append(_Entry(path, label, next(filter(None, map(get_split_name, other_names)), "")))
        if not source.options.class_depth and not all(map(get_split_name, names[class_depth:])):
            message = (
                f"the directories inside a class are ignored. If they are the classes, give "
                f"class_depth={class_depth + 1}"
            )
            source.diagnostics.add_warning(message, path)
    labels = {entry.label for entry in entries} - {""}
    if not labels:
        raise InputError(
            f"{source.path}: no media file is in a class directory at depth {class_depth}. Use CLASS/FILE or "
            "train/CLASS/FILE, or set class_depth=."
        )
    if len(labels) == 1 and not (source.options.format or source.options.class_depth):
        raise InputError(
            f"{source.path}: there is no annotation file, and only one directory of media, "
            f"{format_values(labels)}. If that is a class, give format=class_directories. If it contains the "
            "classes, give it as annotations=."
        )
    return entries


def _infer_class_depth(source: Source, directories: set[tuple[str, ...]]) -> int:
    """Return 2 if the top-level directories are splits, and 1 if they are classes."""
    top_names = {names[0] for names in directories}
    split_names = set(filter(get_split_name, top_names))
    if split_names == top_names:
        return 2
    # A single `train` directory that directly contains media is the vehicle.
    if len(split_names) > 1 or any(len(names) > 1 and names[0] in split_names for names in directories):
        raise InputError(
            f"{source.path}: {format_values(sorted(split_names))} may be splits, but "
            f"{format_values(sorted(top_names - split_names))} may not. Give class_depth=1 if these are all "
            "classes, or class_depth=2 if they contain the classes."
        )
    return 1


def _check_media_option(source: Source, entries: Sequence[_Entry]) -> None:
    media = source.options.media
    if media and not all(entry.path.is_relative_to(media) for entry in entries):
        raise InputError(
            f"{source.path}: its class directories hold the media, so media={media} cannot apply. Remove it."
        )


def _group_copies(entries: Sequence[_Entry]) -> Iterator[list[_Entry]]:
    """Yield the entries in groups of identical content. Only files of equal size are read."""
    entries_by_size = defaultdict(list)
    for entry in entries:
        entries_by_size[entry.path.stat().st_size if entry.path.is_file() else 0].append(entry)
    for size, candidates in entries_by_size.items():
        if size == 0 or len(candidates) == 1:
            yield from ([entry] for entry in candidates)
            continue
        groups_by_digest: dict[str, list[list[_Entry]]] = defaultdict(list)
        for entry in candidates:
            groups = groups_by_digest[compute_content_digest(entry.path)]
            # The digest of a large file covers only a sample of its bytes.
            matches = (group for group in groups if filecmp.cmp(group[0].path, entry.path, shallow=False))
            if group := next(matches, None):
                group.append(entry)
            else:
                groups.append([entry])
        for groups in groups_by_digest.values():
            yield from groups


def _read_copies(source: Source, copies: Sequence[_Entry]) -> None:
    """Add one recording, with the label of every copy. Separate ones would be each other's negatives."""
    original = copies[0]
    recording = source.register_recording(source.import_state.get_recording_at(original.path))
    source.add_metadata(recording, {"split": original.split})
    for entry in copies:
        source.location = entry.path.relative_to(source.path).as_posix()
        if entry is not original:
            _report_copy(source, entry, original)
        if entry.label:
            add_recording_label(source, recording, entry.label, {})
    if original.label:
        mark_recording_reviewed(source, recording, None)
    else:
        source.add_warning("it is in no class directory, so it has no label")


def _report_copy(source: Source, copy: _Entry, original: _Entry) -> None:
    if copy.split and original.split and copy.split != original.split:
        message = f"it is a copy of {original.path}, so one recording would be in two splits."
        source.report_invalid_row("copy in another split", message)
    else:
        source.add_warning("it is a copy of another file. They are one recording, with the labels of both")
