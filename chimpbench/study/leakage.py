"""Every check that keeps a recording, under any name or encoding, out of the data that evaluates a model.

A checkpoint's `training_digests` have two entries per recording: `<digest>` and
`<digest> <split> <fingerprint>`. Older checkpoints have only the digests.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.console import log_info, log_warning, track_progress
from chimpbench.errors import InputError, MediaError, ValidationIssue, format_values
from chimpbench.files import compute_content_digest, hash_json, hash_whole_file
from chimpbench.media.cache import Cache
from chimpbench.media.container import probe_media
from chimpbench.media.fingerprint_matching import MATCHING_VERSION, FingerprintIndex, get_duration_tolerance
from chimpbench.media.fingerprints import FINGERPRINT_VERSION, Fingerprint, compute_fingerprint
from chimpbench.study.csv_io import read_csv_table
from chimpbench.study.tables import Study

SOURCES_KEY = "source_recordings"  # in the study.json of a composed study


class StudyContents:
    """The digests and fingerprints of `files` in `study`, computed on first use and kept in `cache`."""

    def __init__(self, study: Study, files: Iterable[str], cache: Cache | None = None) -> None:
        self.paths = {file: study.path(file) for file in sorted(files)}
        self._table_path = study.describe_table("recordings")
        self._catalog = (cache or Cache.from_config()).catalog

    @cached_property
    def digests(self) -> dict[str, str]:
        return self._load_values("digest", list(self.paths), compute_content_digest, "Hashing recordings")

    @cached_property
    def copies(self) -> list[list[str]]:
        """The groups of files that have the same bytes or the same decoded content."""
        key = f"copies {hash_json([FINGERPRINT_VERSION, MATCHING_VERSION, self.digests])}"
        if text := self._catalog.store.read_values([key]).get(key):
            return json.loads(text)
        copies = self._find_copies()
        self._catalog.store.write_values({key: json.dumps(copies)})
        return copies

    def list_issues(self) -> Iterator[ValidationIssue]:
        """Yield a non-fatal issue for each group of copies."""
        for files in self.copies:
            message = f"{format_values(files)} have the same contents, so they must be in the same split."
            yield ValidationIssue(self._table_path, "copies", message, is_fatal=False)

    def make_entries(self, files: Iterable[str], split_name: str) -> set[str]:
        """Return the `training_digests` that record `files` as part of the split `train`, `val` or `test`."""
        entries = set()
        for file, text in self._load_fingerprint_texts(files).items():
            entries |= {self.digests[file], f"{self.digests[file]} {split_name} {text}"}
        return entries

    def find_training_files(self, files: Sequence[str], recordings: "TrainingRecordings") -> list[str]:
        """Return those of `files` that are copies of one of `recordings`."""
        matches = {file for file in files if self.digests[file] in recordings.digests}
        if recordings.has_fingerprints:
            texts = self._load_fingerprint_texts(file for file in files if file not in matches)
            matches.update(
                file for file, text in texts.items() if recordings.has_match(Fingerprint.from_text(text))
            )
        return [file for file in files if file in matches]

    def _find_copies(self) -> list[list[str]]:
        files = list(self.paths)
        fingerprints = list(map(Fingerprint.from_text, self._load_fingerprint_texts(files).values()))
        index = FingerprintIndex(fingerprints)
        pairs = list(self._find_identical_files())
        for row in track_progress(range(len(files)), "Looking for copies"):
            pairs += [(files[row], files[match]) for match in index.find_matches(fingerprints[row], row)]
        if not pairs:
            return []
        from scipy.cluster.hierarchy import DisjointSet  # slow to import, and most studies have no copies

        groups = DisjointSet(files)
        for pair in pairs:
            groups.merge(*pair)
        return sorted(sorted(group) for group in groups.subsets() if len(group) > 1)

    def _find_identical_files(self) -> Iterator[tuple[str, str]]:
        """Yield each file that has the same bytes as an earlier one, with that one."""
        digest_counts = Counter(self.digests.values())
        files_by_hash: dict[str, str] = {}
        for file, digest in self.digests.items():
            # A digest samples a large file, so equal digests do not prove equal bytes.
            if digest_counts[digest] > 1:
                original = files_by_hash.setdefault(hash_whole_file(self.paths[file]), file)
                if original != file:
                    yield file, original

    def _load_fingerprint_texts(self, files: Iterable[str]) -> dict[str, str]:
        name = f"fingerprint-{FINGERPRINT_VERSION}"
        return self._load_values(
            name, list(files), lambda path: compute_fingerprint(path).to_text(), "Fingerprinting recordings"
        )

    def _load_values(
        self, name: str, files: Sequence[str], compute: Callable[[Path], str], description: str
    ) -> dict[str, str]:
        """Return `Catalog.get_values` by file."""
        paths = [self.paths[file] for file in files]
        content_keys = [self._content_keys[file] for file in files]
        values = self._catalog.get_values(name, paths, compute, description, content_keys)
        return dict(zip(files, values, strict=True))

    @cached_property
    def _content_keys(self) -> dict[str, str | None]:
        return dict(zip(self.paths, self._catalog.get_content_keys(list(self.paths.values())), strict=True))


class TrainingRecordings:
    """The recordings that `entries` describe; with `split_name`, only those known to be in that split."""

    def __init__(self, entries: Iterable[str], split_name: str | None = None) -> None:
        self.digests: set[str] = set()
        self._texts = []
        for entry in sorted(entries):
            digest, _, suffix = entry.partition(" ")
            entry_split, _, text = suffix.partition(" ")
            if split_name in (None, entry_split):
                self.digests.add(digest)
                if text:
                    self._texts.append(text)
        self._sizes = {digest.partition(":")[0] for digest in self.digests}

    @property
    def has_fingerprints(self) -> bool:
        return bool(self._texts)

    # These are lazy, since a command that has nothing new to score never needs them.
    @cached_property
    def _fingerprints(self) -> list[Fingerprint]:
        fingerprints = []
        for text in self._texts:
            with suppress(ValueError):
                fingerprints.append(Fingerprint.from_text(text))
        return fingerprints

    @cached_property
    def _durations(self) -> np.ndarray:
        return np.unique([fingerprint.duration for fingerprint in self._fingerprints])

    @cached_property
    def _index(self) -> FingerprintIndex:
        return FingerprintIndex(self._fingerprints)

    def has_match(self, fingerprint: Fingerprint) -> bool:
        """Return whether `fingerprint` is that of a copy of one."""
        return bool(self._index.find_matches(fingerprint))

    def has_file(self, path: Path) -> bool:
        """Return whether `path` is a copy of one. It is decoded only if one has a similar duration."""
        try:
            if str(path.stat().st_size) in self._sizes and compute_content_digest(path) in self.digests:
                return True
            if not len(self._durations):
                return False
            duration = probe_media(path).duration
            if np.abs(self._durations - duration).min() > get_duration_tolerance(duration):
                return False
            return self.has_match(compute_fingerprint(path))
        except (MediaError, OSError):
            return False  # scoring reports an unreadable file


def describe_separated_copies(assignments: pd.Series, copies: Sequence[Sequence[str]]) -> str:
    """Return a message if `assignments`, the split of each file, separates a group of `copies`; else ""."""
    lines = []
    for files in copies:
        split_names = {file: assignments[file] for file in files if assignments.get(file)}
        if len(set(split_names.values())) > 1:
            lines.append(" and ".join(f"{file} ({name})" for file, name in split_names.items()))
    if not lines:
        return ""
    return (
        "Copies of one recording are in different splits, which would inflate the metrics. "
        "Keep one of each in recordings.csv:\n  " + "\n  ".join(lines[:10])
    )


def find_redundant_validation_files(
    assignments: pd.Series, copies: Sequence[Sequence[str]], digests: Mapping[str, str]
) -> list[str]:
    """Return the validation files that are other encodings of training files.

    Published splits have a few, and excluding them changes neither the training set nor the test set.
    """
    redundant = []
    for files in copies:
        training_digests = {digests[file] for file in files if assignments.get(file) == "train"}
        if training_digests and not any(assignments.get(file) == "test" for file in files):
            validation_files = [file for file in files if assignments.get(file) == "val"]
            redundant += [file for file in validation_files if digests[file] not in training_digests]
    return redundant


def make_source_entries(studies: Iterable[Study], digests: Collection[str], cache: Cache) -> list[str]:
    """Return the `training_digests` of the recordings of `studies` that have one of `digests`."""
    entries: set[str] = set()
    for study in studies:
        existing_files = [file for file in study.files if study.path(file).is_file()]
        sources = [file for file in existing_files if compute_content_digest(study.path(file)) in digests]
        entries |= StudyContents(study, sources, cache).make_entries(sources, "train")
    return sorted(entries)


def check_composed_split(
    contents: StudyContents,
    held_out_files: Sequence[str],
    composed_files: Collection[str],
    source_entries: Iterable[str],
) -> None:
    """Raise InputError if one of `held_out_files` was composed, or is in `source_entries`."""
    leaked_files = set(held_out_files) & set(composed_files)
    leaked_files.update(contents.find_training_files(held_out_files, TrainingRecordings(source_entries)))
    if leaked_files:
        raise InputError(
            f"This split holds out {format_values(sorted(leaked_files))}, which were composed or were used "
            "to compose. Keep the split column that compose wrote, or compose again with this split."
        )


def check_test_files(
    contents: StudyContents, files: Sequence[str], training_digests: Iterable[str], subject: str
) -> None:
    """Raise InputError if the model that `subject` names was trained or validated on the test `files`."""
    # The study's own recordings have already been compared with each other.
    entries_by_digest = defaultdict(list)
    for entry in training_digests:
        entries_by_digest[entry.partition(" ")[0]].append(entry)
    seen_files = {file for file, digest in contents.digests.items() if digest in entries_by_digest}
    seen_files.update(*(group for group in contents.copies if not seen_files.isdisjoint(group)))
    other_digests = entries_by_digest.keys() - contents.digests.values()
    if other_entries := [entry for digest in other_digests for entry in entries_by_digest[digest]]:
        seen_files.update(contents.find_training_files(files, TrainingRecordings(other_entries)))
    if leaked_files := [file for file in files if file in seen_files]:
        raise InputError(
            f"{subject} learned from the test recordings {format_values(leaked_files)}. Use its split."
        )


def check_validation_files(
    contents: StudyContents,
    files: Sequence[str],
    training_digests: Collection[str],
    subject: str,
    checkpoint_path: Path,
) -> None:
    """Raise InputError if the model that `subject` names was trained on the validation `files`."""
    leaked_files = contents.find_training_files(files, TrainingRecordings(training_digests, "train"))
    digests_with_split = {entry.partition(" ")[0] for entry in training_digests if " " in entry}
    digests_without_split = set(training_digests) - digests_with_split
    ambiguous_files = [file for file in files if contents.digests[file] in digests_without_split]
    # An older checkpoint does not separate training from validation, but its run's split.csv does.
    split_path = checkpoint_path.with_name("split.csv")
    if ambiguous_files and split_path.is_file():
        table = read_csv_table(split_path, ["file", "split"]).cells
        assignments: Mapping[str, str] = dict(zip(table["file"], table["split"], strict=True))
        leaked_files += [file for file in ambiguous_files if assignments.get(file) == "train"]
        ambiguous_files = [file for file in ambiguous_files if assignments.get(file) not in ("train", "val")]
    if leaked_files:
        raise InputError(
            f"{subject} was trained on the validation recordings {format_values(leaked_files)}, which would "
            "bias the choice of epoch and thresholds. Use its split.val and split.seed."
        )
    if ambiguous_files:
        log_warning(
            f"{subject} was trained or validated on the validation recordings "
            f"{format_values(ambiguous_files)}. Its checkpoint does not record which, and no split.csv in "
            f"{checkpoint_path.parent} lists them."
        )


def exclude_training_files(
    files: list[str], training_files: Collection[str], include_training_data: bool, are_requested: bool
) -> list[str]:
    """Return the test `files` without those that the model was trained or validated on.

    Args:
        files: The test recordings.
        training_files: Those of them that the model was trained or validated on.
        include_training_data: Keep them, with a warning.
        are_requested: Whether the user named `files`, in which case any of `training_files` is an InputError.
    """
    if not training_files:
        return files
    if include_training_data:
        log_warning(
            f"include_seen=true: {len(training_files):,} test recordings are in the model's training or "
            "validation split, so the metrics are biased upwards."
        )
        return files
    if are_requested or len(training_files) == len(files):
        raise InputError(
            f"The model was trained or validated on {format_values(training_files)}, so they cannot test it. "
            "Choose other recordings, or add include_seen=true to evaluate it on them anyway."
        )
    log_info(f"Excluding {len(training_files):,} recordings that the model was trained or validated on.")
    return sorted(set(files) - set(training_files))
