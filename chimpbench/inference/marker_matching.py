"""Finding the marker of each recording by its contents, wherever the recording now is."""

import hashlib
import posixpath
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from chimpbench.console import track_progress
from chimpbench.files import hash_json
from chimpbench.inference.progress_markers import Marker
from chimpbench.media.catalog import Catalog
from chimpbench.media.content_key import MAX_FULLY_HASHED_BYTES, READ_BYTES, compute_content_key
from chimpbench.study.tracks import Tracks

KEY_BATCH_SIZE = 256


class MarkerMatcher:
    """Pairs recordings with the markers of their file name and content key. No marker is used twice.

    Args:
        markers: All those of one prediction.
        tracks: The tracks to score, by file; None to score whole scenes.
        catalog: Remembers content keys; None to compute each.
        previous_roots: The directories that the input has been in, by which markers of format 1 are found.
    """

    def __init__(
        self,
        markers: Iterable[Marker],
        tracks: Mapping[str, Tracks] | None,
        catalog: Catalog | None = None,
        previous_roots: Sequence[Path] = (),
    ) -> None:
        self._tracks = tracks
        self._catalog = catalog
        self._previous_roots = previous_roots
        self._format1_markers: dict[str, Marker] = {}
        self._markers_by_content: dict[tuple[str, str], list[Marker]] = defaultdict(list)
        self._scored_files: set[str] = set()
        for marker in markers:
            if marker.content_key:
                self._markers_by_content[_get_base_name(marker.file), marker.content_key].append(marker)
                self._scored_files.add(marker.file)
            else:
                self._format1_markers[marker.name] = marker
        self._base_names = {name for name, _ in self._markers_by_content}

    def has_marker(self, file: str, path: Path) -> bool:
        """Return whether a marker exists for any contents of this recording."""
        return file in self._scored_files or any(self._iter_format1_markers(file, path))

    def iter_matches(
        self, paths: Mapping[str, Path], verify_checksums: bool = True
    ) -> Iterator[tuple[str, Marker, Marker]]:
        """Yield a file, its stored marker, and that marker as it should now be, which may be the same object.

        Args:
            paths: The path of each recording, by file.
            verify_checksums: Read a large recording whole if its modification time has changed, since its
                content key is sampled and would miss a small edit.
        """
        used_names: set[str] = set()
        moved_files = []

        def try_match(file: str, candidates: Iterable[Marker]) -> tuple[str, Marker, Marker] | None:
            with suppress(OSError):  # scoring reports an unreadable file
                for marker in candidates:
                    if marker.name not in used_names and (
                        current := _update_marker(marker, file, paths[file], verify_checksums)
                    ):
                        used_names.add(marker.name)
                        return file, marker, current
            return None

        for file, content_key in self._iter_content_keys(paths):
            candidates = self._markers_by_content.get((_get_base_name(file), content_key), [])
            if (match := try_match(file, [marker for marker in candidates if marker.file == file])) or (
                match := self._match_format1_marker(file, paths[file])
            ):
                yield match
            elif candidates:
                moved_files.append((file, candidates))
        for file, candidates in moved_files:
            if match := try_match(file, [marker for marker in candidates if marker.file != file]):
                yield match

    def _iter_content_keys(self, paths: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
        """Yield each file and its content key, which is blank if it is unreadable or no marker can match."""
        files = list(paths) if self._base_names or self._format1_markers else []
        batches = (files[start : start + KEY_BATCH_SIZE] for start in range(0, len(files), KEY_BATCH_SIZE))

        def read_batch(batch: list[str]) -> list[tuple[str, str]]:
            known_files = [file for file in batch if _get_base_name(file) in self._base_names]
            content_keys = read_content_keys([paths[file] for file in known_files], self._catalog)
            keys_by_file = dict(zip(known_files, content_keys, strict=True))
            return [(file, keys_by_file.get(file) or "") for file in batch]

        pairs = chain.from_iterable(map(read_batch, batches))
        return track_progress(pairs, "Finding earlier scores", len(files))

    def _iter_format1_markers(self, file: str, path: Path) -> Iterator[tuple[Path, Marker]]:
        if self._format1_markers:
            for previous_path in (path, *(root / file for root in self._previous_roots)):
                if marker := self._format1_markers.get(hash_json(str(previous_path))):
                    yield previous_path, marker

    def _match_format1_marker(self, file: str, path: Path) -> tuple[str, Marker, Marker] | None:
        """Match by relative path, size and modification time, which are all that format 1 recorded."""
        with suppress(OSError):
            for previous_path, marker in self._iter_format1_markers(file, path):
                status = path.stat()
                signature = [str(previous_path.resolve()), status.st_size, status.st_mtime_ns]
                track_hashes = _hash_tracks(self._tracks, file)
                if marker.state != hash_json([signature, track_hashes]):
                    continue
                content_key, *previous_keys = read_content_keys([path, previous_path], self._catalog)
                if content_key and previous_keys in ([content_key], [None]):
                    current = replace(marker, file=file, content_key=content_key, state="")
                    current.modified_ns = status.st_mtime_ns
                    current.tracks_digest = hash_json(track_hashes)
                    return file, marker, current
        return None


def read_content_keys(paths: Sequence[Path], catalog: Catalog | None) -> Sequence[str | None]:
    """Return the content key of each of `paths`, or None for one that cannot be read."""
    if catalog:
        return catalog.get_content_keys(paths)
    content_keys: list[str | None] = [None] * len(paths)
    for index, path in enumerate(paths):
        with suppress(OSError):
            content_keys[index] = compute_content_key(path)
    return content_keys


def compute_checksum(path: Path) -> str:
    """Return the CRC-32 of a recording, or "" if it is small enough for its content key to cover it all."""
    if path.stat().st_size <= MAX_FULLY_HASHED_BYTES:
        return ""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(READ_BYTES):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


def compute_tracks_digest(tracks: Mapping[str, Tracks] | None, file: str) -> str:
    """Return a digest of the tracks of `file`."""
    return hash_json(_hash_tracks(tracks, file))


def _hash_tracks(tracks: Mapping[str, Tracks] | None, file: str) -> dict[str, str] | None:
    if tracks is None:
        return None
    return {
        track: hashlib.sha256(np.vstack(segments).tobytes()).hexdigest()
        for track, segments in tracks.get(file, {}).items()
    }


def _update_marker(marker: Marker, file: str, path: Path, verify_checksum: bool) -> Marker | None:
    """Return `marker` for a recording that has its content key, or None if the recording was edited."""
    modified_ns = path.stat().st_mtime_ns
    if (file, modified_ns) == (marker.file, marker.modified_ns):
        return marker
    is_suspect = verify_checksum and marker.checksum and modified_ns != marker.modified_ns
    if is_suspect and compute_checksum(path) != marker.checksum:
        return None
    return replace(marker, file=file, modified_ns=modified_ns)


def _get_base_name(file: str) -> str:
    """Return the name without directories, in one Unicode form, since a copy to macOS can change the form."""
    return unicodedata.normalize("NFC", posixpath.basename(file))
