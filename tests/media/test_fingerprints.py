from itertools import combinations

import av
import numpy as np
import pytest
from PIL import Image
from scipy.signal import resample_poly

from chimpbench.media import fingerprint_matching, fingerprints
from chimpbench.media.fingerprint_matching import FingerprintIndex, is_copy
from chimpbench.media.fingerprints import Fingerprint, compute_fingerprint
from chimpbench.study.leakage import StudyContents
from chimpbench.study.tables import Study
from tests.helpers.audio import SAMPLE_RATE, generate_background_audio, generate_tone, write_audio
from tests.helpers.detection import write_blob_study
from tests.helpers.video import write_video

EVENTS = [(1.0, 2.5, "hoot"), (4.0, 5.0, "knock")]


def is_copy_of(original_path, query_path):
    stored = Fingerprint.from_text(compute_fingerprint(original_path).to_text())
    return FingerprintIndex([stored]).find_matches(compute_fingerprint(query_path)) == [0]


def copy_with_new_metadata(source, target):
    with av.open(source) as reader, av.open(target, "w") as writer:
        writer.metadata["title"] = "another tag"
        stream = writer.add_stream_from_template(reader.streams[0])
        for packet in reader.demux(reader.streams[0]):
            if packet.size:
                packet.stream = stream
                writer.mux(packet)
    return target


def render_scene(rng, position=None, size=(160, 120)):
    """Return one fixed camera's view with sensor noise, and a small animal at `position` if that is given."""
    background = Image.fromarray(np.random.default_rng(0).integers(60, 200, (9, 12, 3), np.uint8))
    pixels = np.array(background.resize((160, 120), Image.Resampling.BICUBIC), float)
    if position is not None:
        x, y = map(int, position)
        pixels[y : y + 12, x : x + 12] = 20
    pixels = (pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
    return np.array(Image.fromarray(pixels).resize(size))


def render_clip(seed, row=None, size=(160, 120)):
    rng = np.random.default_rng(seed)
    return [render_scene(rng, None if row is None else (10 + 2 * x, row), size) for x in range(50)]


@pytest.mark.parametrize(
    ("name", "rate", "codec"),
    [
        ("copy.flac", SAMPLE_RATE, None),
        ("copy.wav", 44_100, None),
        ("copy.wav", 8000, None),
        ("copy.mp3", SAMPLE_RATE, None),
        ("copy.m4a", SAMPLE_RATE, None),
        ("copy.aac", SAMPLE_RATE, "aac"),
        ("copy.opus", 48_000, None),
    ],
)
def test_reencoded_audio_is_a_copy(tmp_path, name, rate, codec):
    samples = generate_background_audio(0, EVENTS, 6)
    original = write_audio(tmp_path / "original.wav", samples)
    copy = write_audio(tmp_path / name, 0.7 * resample_poly(samples, rate, SAMPLE_RATE), rate, codec)
    assert is_copy_of(original, copy)


def test_audio_after_leading_silence_and_a_retagged_pure_tone_are_recognised(tmp_path):
    samples = np.r_[np.zeros(30 * SAMPLE_RATE), generate_background_audio(0, EVENTS, 6)]
    assert is_copy_of(write_audio(tmp_path / "a.wav", samples), write_audio(tmp_path / "a.mp3", samples))
    original = write_audio(tmp_path / "tone.wav", generate_tone(2))
    assert is_copy_of(original, copy_with_new_metadata(original, tmp_path / "tagged.wav"))


def test_distinct_audio_is_not_a_copy(tmp_path):
    hum = generate_tone(6, 150, level=0.1) + generate_tone(6, 450, level=0.05)
    recordings = [generate_background_audio(seed, EVENTS, 6) + hum for seed in range(3)]
    recordings += [
        generate_background_audio(5, events, 6) for events in ([], [(1, 2, "hoot")], [(3, 4, "hoot")])
    ]
    recordings += [
        np.zeros(6 * SAMPLE_RATE),
        np.zeros(6 * SAMPLE_RATE + 1),
        generate_tone(6, 1000),
        generate_tone(6, 1010),
    ]
    paths = [write_audio(tmp_path / f"{i}.wav", samples) for i, samples in enumerate(recordings)]
    assert not any(is_copy(*pair) for pair in combinations(map(compute_fingerprint, paths), 2))


def test_only_the_start_of_a_long_recording_is_decoded(tmp_path, monkeypatch):
    block_sizes = []
    stream_audio = fingerprints.stream_audio

    def count_samples(*arguments):
        for block in stream_audio(*arguments):
            block_sizes.append(len(block))
            yield block

    monkeypatch.setattr(fingerprints, "stream_audio", count_samples)
    fingerprint = compute_fingerprint(
        write_audio(tmp_path / "long.wav", generate_background_audio(0, EVENTS, 200))
    )
    assert sum(block_sizes) < 50 * fingerprints.SAMPLE_RATE
    assert len(fingerprint.to_text()) < 2500


def test_video_copies_are_recognised_and_other_clips_of_the_camera_are_not(tmp_path):
    original = write_video(tmp_path / "original.mp4", render_clip(0, row=50))
    empty = write_video(tmp_path / "empty.mp4", render_clip(1))
    small = render_clip(0, row=50, size=(80, 60))
    assert is_copy_of(original, write_video(tmp_path / "small.mkv", small, options={"crf": "28"}))
    assert is_copy_of(original, write_video(tmp_path / "small.avi", small, codec="mpeg4"))
    assert is_copy_of(empty, copy_with_new_metadata(empty, tmp_path / "empty.mkv"))
    others = [write_video(tmp_path / f"{row}.mp4", render_clip(2, row)) for row in (None, 58)]
    assert not any(
        is_copy(*pair) for pair in combinations(map(compute_fingerprint, [original, empty, *others]), 2)
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_image_copies_are_recognised_and_other_images_of_the_camera_are_not(tmp_path, suffix):
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"{index}{suffix}" for index in range(4)]
    for path, position in zip(paths, [(40, 50), (46, 50), None, None], strict=True):
        Image.fromarray(render_scene(rng, position)).save(path, quality=90)
    assert not any(is_copy(*pair) for pair in combinations(map(compute_fingerprint, paths), 2))
    with Image.open(paths[0]) as image:
        image.save(tmp_path / f"tagged{suffix}", quality=90, dpi=(300, 300))
        image.save(tmp_path / "lossy.jpg", quality=50)
        image.resize((100, 75)).save(tmp_path / "small.webp")
    for name in (f"tagged{suffix}", "lossy.jpg", "small.webp"):
        assert is_copy_of(paths[0], tmp_path / name)
        assert not is_copy_of(paths[1], tmp_path / name)


def test_nearly_blank_images_are_not_copies(tmp_path):
    study = Study.load(write_blob_study(tmp_path))
    assert StudyContents(study, study.files).copies == []


def test_a_query_makes_a_bounded_number_of_comparisons(monkeypatch):
    rng = np.random.default_rng(0)
    levels = rng.integers(150, 160, (500, 40, fingerprints.BAND_COUNT), np.uint8)
    index = FingerprintIndex([Fingerprint(10.0, band_levels) for band_levels in levels])
    compared_pairs = []

    def record_comparison(*pair):
        compared_pairs.append(pair)
        return is_copy(*pair)

    monkeypatch.setattr(fingerprint_matching, "is_copy", record_comparison)
    noisy = levels[123] + rng.integers(0, 3, levels[0].shape, np.uint8)
    assert index.find_matches(Fingerprint(10.0, noisy)) == [123]
    assert len(compared_pairs) <= fingerprint_matching.CANDIDATE_COUNT


def test_an_unreadable_file_matches_nothing(tmp_path):
    (tmp_path / "broken.wav").write_bytes(b"not audio")
    assert not is_copy_of(tmp_path / "broken.wav", tmp_path / "broken.wav")
