"""Embedding the examples of `search`: media files, or the events and reviewed time of a study."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from chimpbench.console import track_progress
from chimpbench.errors import InputError, MediaError, format_values
from chimpbench.files import translate_read_errors
from chimpbench.inference.embeddings import EmbeddingPredictor
from chimpbench.retrieval.embedding_store import EmbeddedWindows
from chimpbench.retrieval.index import EmbeddingIndex, to_unit_vectors
from chimpbench.retrieval.ranking import build_query
from chimpbench.study.labels import NEGATIVE, POSITIVE, Labels
from chimpbench.study.tables import Study
from chimpbench.study.tracks import Tracks, group_tracks_by_file


@dataclass
class Examples:
    """The examples of one label, as unit vectors [embedding_dim]. Each file or track gives at most one."""

    positives: list[np.ndarray] = field(default_factory=list)
    negatives: list[np.ndarray] = field(default_factory=list)

    def to_query(self) -> np.ndarray:
        """Return the result of `build_query`. There must be a positive."""
        positives = np.stack(self.positives)
        return build_query(positives, np.reshape(self.negatives, (-1, positives.shape[1])))


@dataclass(frozen=True)
class ExampleEmbedder:
    """Embeds examples with `predictor`, in the units of `index`."""

    predictor: EmbeddingPredictor
    index: EmbeddingIndex

    def embed_file(self, path: Path, start: float | None = None, end: float | None = None) -> np.ndarray:
        """Return the unit vector of a file, or of its windows that are centred from `start` to `end` s."""
        windows = []
        end_time = np.inf if end is None else end
        for block in self._iter_windows(path, None):
            windows.append(block)
            if block.starts[-1] > end_time:
                break
        if not windows:
            raise InputError(f"{path} is too short to embed.")
        _, starts, ends, embeddings = map(np.concatenate, zip(*windows, strict=True))
        if start and start >= ends[-1]:
            raise InputError(f"start={start:g}: {path} lasts only {ends[-1]:g} s.")
        centres = (starts + ends) / 2
        distances = np.abs(centres - centres.clip(start or 0.0, end_time))
        return self._average_embeddings(embeddings[distances == distances.min()])

    def embed_study(self, study: Study, classes: Sequence[str], uses_tracks: bool) -> dict[str, Examples]:
        """Return the examples of `classes`: the windows in their events, and those reviewed without any."""
        labels = Labels(study, classes)
        tracks_by_file = group_tracks_by_file(study) if uses_tracks else {}
        stride_seconds = self.predictor.inference.input_spec.stride
        half_window = self.predictor.inference.network.window_seconds / 2
        examples = {label: Examples() for label in classes}
        for file in track_progress(labels.files, "Embedding the examples"):
            blocks = self._iter_windows(study.path(file), tracks_by_file.get(file))
            for track, starts, ends, embeddings in _group_by_track(blocks):
                subject_labels = labels.get_subject_labels(file, track)
                # A window that only touches an event is neither positive nor negative.
                targets = subject_labels.get_targets((starts + ends) / 2, stride_seconds, collar=half_window)
                for label, codes in zip(classes, targets.T, strict=True):
                    if POSITIVE in codes:
                        examples[label].positives.append(
                            self._average_embeddings(embeddings[codes == POSITIVE])
                        )
                    if NEGATIVE in codes:
                        examples[label].negatives.append(
                            self._average_embeddings(embeddings[codes == NEGATIVE])
                        )
        if missing_labels := [label for label in classes if not examples[label].positives]:
            raise InputError(
                f"{study.root} has no reviewed event labelled {format_values(missing_labels)}. "
                "Select the others with classes=."
            )
        return examples

    def _iter_windows(self, path: Path, tracks: Tracks | None) -> Iterator[EmbeddedWindows]:
        try:
            with translate_read_errors(path):
                yield from self.predictor.iter_windows(self.predictor.inference.open_recording(path, tracks))
        except MediaError as error:
            raise InputError(f"The example {path}: {error}.") from None

    def _average_embeddings(self, embeddings: np.ndarray) -> np.ndarray:
        return to_unit_vectors(self.index.normalize_embeddings(embeddings).mean(axis=0))


def _group_by_track(
    blocks: Iterable[EmbeddedWindows],
) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each track with the starts, ends and embeddings of all its windows."""
    for track, track_blocks in groupby(blocks, lambda block: block.tracks[0]):
        _, starts, ends, embeddings = map(np.concatenate, zip(*track_blocks, strict=True))
        yield track, starts, ends, embeddings
