"""Deciding whether two fingerprints are of one recording, and finding such pairs in near-linear time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from functools import cache

import numpy as np

from chimpbench.media.fingerprints import (
    BAND_COUNT,
    FRAME_SIZE,
    IMAGE_SIZE,
    LEVELS_PER_DECIBEL,
    STEP_EDGES,
    Fingerprint,
)

# Increment this when a change alters which fingerprints match, since the cache stores the groups of copies.
MATCHING_VERSION = 1

DURATION_TOLERANCE_SECONDS = 0.5
DURATION_TOLERANCE_FRACTION = 0.02
ONSET_TOLERANCE_SECONDS = 0.3

# Codecs do not preserve what is far below the peak.
AUDIO_FLOOR_DECIBELS = 10
MIN_AUDIO_BIN_COUNT = 60
MIN_AUDIO_CORRELATION = 0.7
MAX_UNRELATED_AUDIO_CORRELATION = 0.3
MAX_LEVEL_ERROR_DECIBELS = 6

# In grey levels.
MAX_PIXEL_ERROR = 3
MAX_NOISE_ERROR = 0.5
MIN_MOTION = 4
MIN_MOTION_CORRELATION = 0.85

DESCRIPTOR_SIZE = 128
TABLE_COUNT = 32
KEY_BIT_COUNT = 24
NEIGHBOUR_COUNT = 4
CANDIDATE_COUNT = 6


class ComparisonResult(Enum):
    """The result of comparing two recordings in one modality."""

    SAME = "same"
    DIFFERENT = "different"
    UNDECIDED = "undecided"


def get_duration_tolerance(duration: float) -> float:
    """Return the seconds by which padding and header estimates may change the `duration` of a copy."""
    return DURATION_TOLERANCE_SECONDS + DURATION_TOLERANCE_FRACTION * duration


def is_copy(query: Fingerprint, reference: Fingerprint) -> bool:
    """Return whether the fingerprints match in some modality and differ in none."""
    if abs(query.duration - reference.duration) > get_duration_tolerance(query.duration):
        return False
    if not query.duration or not reference.duration:
        return query.duration == reference.duration and _is_same_image(query, reference)
    results = {_compare_audio(query, reference), _compare_video(query, reference)}
    if query.exact_digest and query.exact_digest == reference.exact_digest:
        results.add(ComparisonResult.SAME)
    return ComparisonResult.SAME in results and ComparisonResult.DIFFERENT not in results


class FingerprintIndex:
    """Finds the copies of a recording among `fingerprints`, with a bounded number of comparisons."""

    def __init__(self, fingerprints: Sequence[Fingerprint]) -> None:
        self._fingerprints = fingerprints
        self._by_digest = defaultdict(list)
        descriptors: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for index, fingerprint in enumerate(fingerprints):
            if fingerprint.exact_digest:
                self._by_digest[fingerprint.exact_digest].append(index)
            for modality, descriptor in _compute_descriptors(fingerprint).items():
                descriptors[modality][index] = descriptor
        self._tables = {modality: _HashTables(vectors) for modality, vectors in descriptors.items()}

    def find_matches(self, query: Fingerprint, excluded_index: int | None = None) -> list[int]:
        """Return the indices of copies of `query`. If there are many, only the nearest are returned."""
        candidates = set(self._by_digest.get(query.exact_digest, [])[:CANDIDATE_COUNT])
        for modality, descriptor in _compute_descriptors(query).items():
            if modality in self._tables:
                candidates.update(self._tables[modality].find_nearest(descriptor))
        indices = sorted(index for index in candidates if index != excluded_index)
        return [index for index in indices if is_copy(query, self._fingerprints[index])]


class _HashTables:
    """Locality-sensitive hashing by random hyperplanes. Sorted keys, unlike buckets, cannot overflow."""

    def __init__(self, descriptors: dict[int, np.ndarray]) -> None:
        self._indices = np.array(list(descriptors))
        self._vectors = np.array(list(descriptors.values()))
        self._centre = self._vectors.mean(axis=0)  # removes the background that a fixed camera repeats
        keys = np.array([self._compute_keys(vector) for vector in self._vectors]).ravel()
        order = np.argsort(keys, kind="stable")
        self._keys = keys[order]
        self._rows = order // TABLE_COUNT

    def find_nearest(self, vector: np.ndarray) -> list[int]:
        positions = np.searchsorted(self._keys, self._compute_keys(vector))
        neighbours = positions[:, None] + np.arange(-NEIGHBOUR_COUNT, NEIGHBOUR_COUNT)
        rows = np.unique(self._rows[neighbours.clip(0, len(self._rows) - 1)])
        distances = np.linalg.norm(self._vectors[rows] - vector, axis=1)
        return self._indices[rows[np.argsort(distances)[:CANDIDATE_COUNT]]].tolist()

    def _compute_keys(self, vector: np.ndarray) -> np.ndarray:
        """Return int [tables]. The table index is in the high bits, so one array holds all tables."""
        bits = (vector - self._centre) @ _get_projection(DESCRIPTOR_SIZE, TABLE_COUNT * KEY_BIT_COUNT) > 0
        keys = bits.reshape(TABLE_COUNT, KEY_BIT_COUNT) @ (1 << np.arange(KEY_BIT_COUNT))
        return keys + (np.arange(TABLE_COUNT) << KEY_BIT_COUNT)


@cache
def _get_projection(input_size: int, output_size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((input_size, output_size), np.float32)


def _compute_descriptors(fingerprint: Fingerprint) -> dict[str, np.ndarray]:
    """Return float32 [DESCRIPTOR_SIZE] by modality. Those of copies are close to each other."""
    features = {}
    if fingerprint.band_levels.size:
        texture = _compute_texture(_to_decibels(fingerprint.band_levels)).ravel()
        features["audio"] = np.pad(texture, (0, len(STEP_EDGES) * BAND_COUNT - len(texture)))
    if fingerprint.thumbnails.size:
        frames = _standardize_frames(fingerprint.thumbnails)
        if fingerprint.duration:
            features["video"] = np.r_[frames[0], frames.std(axis=0)]
        else:
            features["image"] = frames[0]
    return {
        modality: _normalize_vector(vector).astype(np.float32) @ _get_projection(len(vector), DESCRIPTOR_SIZE)
        for modality, vector in features.items()
    }


def _normalize_vector(values: np.ndarray) -> np.ndarray:
    return values / max(float(np.linalg.norm(values)), 1e-9)


def _compute_correlation(values_a: np.ndarray, values_b: np.ndarray) -> float:
    return float(np.vdot(_normalize_vector(values_a), _normalize_vector(values_b)))


def _to_decibels(band_levels: np.ndarray) -> np.ndarray:
    return np.maximum(band_levels / LEVELS_PER_DECIBEL, AUDIO_FLOOR_DECIBELS)


def _compute_texture(decibels: np.ndarray) -> np.ndarray:
    """Differentiate over time and frequency, which removes the gain and the recorder's frequency response.

    Saturation gives the background noise as much weight as a loud call, which another recording may repeat.
    """
    return np.tanh(np.diff(np.diff(decibels, axis=0), axis=1))


def _compare_audio(query: Fingerprint, reference: Fingerprint) -> ComparisonResult:
    step_count = min(len(query.band_levels), len(reference.band_levels))
    if step_count < 2:
        return ComparisonResult.UNDECIDED
    levels = [_to_decibels(fingerprint.band_levels[:step_count]) for fingerprint in (query, reference)]
    textures = [_compute_texture(decibels) for decibels in levels]
    bin_count = min(np.count_nonzero(np.abs(texture) > 0.3) for texture in textures)
    correlation = _compute_correlation(*textures)
    if bin_count < MIN_AUDIO_BIN_COUNT:
        return ComparisonResult.UNDECIDED
    if correlation < MAX_UNRELATED_AUDIO_CORRELATION:
        return ComparisonResult.DIFFERENT
    # Two mixtures can share their background and differ in one call.
    error = levels[0] - levels[1]
    error = np.abs(error - np.median(error, axis=0))
    is_loud = np.maximum(*levels) > np.max(levels) - 20
    sustained_error = np.minimum(error[1:], error[:-1])[is_loud[1:] & is_loud[:-1]]
    is_aligned = abs(query.onset - reference.onset) <= ONSET_TOLERANCE_SECONDS
    # Fewer time-frequency bins correlate more by chance.
    min_correlation = max(MIN_AUDIO_CORRELATION, math.tanh(12 / math.sqrt(bin_count)))
    if is_aligned and correlation >= min_correlation and np.all(sustained_error <= MAX_LEVEL_ERROR_DECIBELS):
        return ComparisonResult.SAME
    return ComparisonResult.UNDECIDED


def _standardize_frames(thumbnails: np.ndarray) -> np.ndarray:
    """Give each frame the mean 0 and the median contrast, which removes changes of exposure."""
    centred = thumbnails - thumbnails.mean(axis=1, keepdims=True)
    contrast = centred.std(axis=1, keepdims=True) + 1
    return centred * np.median(contrast) / contrast


def _compute_pixel_tolerance(thumbnails: np.ndarray, size: int) -> np.ndarray:
    """Return grey levels [frames, pixels]. Rescaling moves edges slightly, so the tolerance grows there."""
    from scipy.ndimage import morphological_gradient  # slow to import, and only similar files need it

    local_range = morphological_gradient(thumbnails.reshape(-1, size, size), size=(1, 3, 3))
    return MAX_PIXEL_ERROR + 0.1 * local_range.reshape(thumbnails.shape)


def _compare_video(query: Fingerprint, reference: Fingerprint) -> ComparisonResult:
    if not query.thumbnails.size or not reference.thumbnails.size:
        return ComparisonResult.UNDECIDED
    frame_step = max(query.frame_step, reference.frame_step)
    videos = [video.thumbnails[:: round(frame_step / video.frame_step)] for video in (query, reference)]
    frame_count = min(map(len, videos))
    videos = [_standardize_frames(frames[:frame_count]) for frames in videos]
    if _compute_correlation(*videos) < 0.5:
        return ComparisonResult.DIFFERENT
    # Clips of a fixed camera share their background, so only what moves can show that they are the same.
    motions = [frames - frames.mean(axis=0) for frames in videos]
    amplitudes = [np.abs(motion).max() for motion in motions]
    if max(amplitudes) < MIN_MOTION:
        return ComparisonResult.UNDECIDED
    denoised_motions = [np.sign(motion) * (np.abs(motion) - 1).clip(0) for motion in motions]
    correlation = _compute_correlation(*denoised_motions)
    if correlation < 0.5:
        return ComparisonResult.DIFFERENT
    # Compression artefacts and a change of frame rate both cause errors that grow with the motion.
    tolerance = _compute_pixel_tolerance(videos[0], FRAME_SIZE) + 0.4 * np.ptp(videos[0], axis=0)
    tolerance += 0.2 * min(amplitudes)
    if correlation >= MIN_MOTION_CORRELATION and np.all(np.abs(videos[0] - videos[1]) <= tolerance):
        return ComparisonResult.SAME
    return ComparisonResult.UNDECIDED


def _is_same_image(query: Fingerprint, reference: Fingerprint) -> bool:
    if not query.thumbnails.size or not reference.thumbnails.size:
        return False
    if query.exact_digest == reference.exact_digest:
        return True
    # Two photographs of an empty scene differ only in their sensor noise and their capture time.
    if query.encoding_digest and query.encoding_digest == reference.encoding_digest:
        if not query.pixel_samples.size:
            return False
        noise_error = np.abs(query.pixel_samples.astype(int) - reference.pixel_samples).mean()
        if noise_error > MAX_NOISE_ERROR:
            return False
    elif (
        query.capture_digest and reference.capture_digest and query.capture_digest != reference.capture_digest
    ):
        return False
    error = query.thumbnails.astype(float) - reference.thumbnails
    tolerance = _compute_pixel_tolerance(query.thumbnails, IMAGE_SIZE)
    if not np.all(np.abs(error) <= tolerance):
        return False
    images = [_standardize_frames(fingerprint.thumbnails) for fingerprint in (query, reference)]
    return _compute_correlation(*images) > 0.98
