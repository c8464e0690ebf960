"""`chimpbench.load_model`, on the small checkpoints of `tests/compat`."""

import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import chimpbench
from chimpbench.errors import InputError
from chimpbench.media.array_writing import write_frames
from chimpbench.media.audio import stream_audio
from chimpbench.media.video import read_frames
from chimpbench.study.tables import Study
from tests.helpers.audio import SAMPLE_RATE, generate_background_audio, write_audio
from tests.helpers.detection import draw_blob_image
from tests.helpers.video import write_video

CHECKPOINT_ARCHIVE = Path(__file__).parents[1] / "compat/format1/checkpoints.tar.xz"
FPS = 10
VIDEO_SAMPLE_RATE = 48_000
WAVEFORM = generate_background_audio(0, [(1.0, 2.0, "hoot")], seconds=3).astype(np.float32)
FRAMES = np.stack([draw_blob_image([(2 * index, 10, 30)])[0] for index in range(3 * FPS)])


@pytest.fixture(scope="module")
def checkpoint_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format1")
    with tarfile.open(CHECKPOINT_ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return directory / "checkpoints"


@pytest.fixture(scope="module")
def get_model(checkpoint_directory):
    return cache(lambda name: chimpbench.load_model(checkpoint_directory / name, precision="fp32"))


@pytest.fixture
def predict_to_file(checkpoint_directory, tmp_path):
    """A function that runs `predict` on one recording, and returns the path of its score file."""

    def run_predict(name, input_path):
        options = {"precision": "fp32", "out": tmp_path / "predictions"}
        directory = chimpbench.predict(options, checkpoint=checkpoint_directory / name, input=input_path).out
        return directory / Study.load(directory).recordings["scores"].item()

    return run_predict


def test_audio_scores_of_path_and_waveform_match_predict(get_model, predict_to_file, tmp_path):
    stereo = np.stack([WAVEFORM, WAVEFORM[::-1]])
    path = write_audio(tmp_path / "a.wav", stereo, 22_050, "pcm_f32le")
    expected = pd.read_csv(predict_to_file("audio", path))
    model = get_model("audio")
    assert expected.columns.tolist() == ["time", *(f"score/{label}" for label in model.class_names)]
    assert expected.iloc[:, 1].nunique() > 1
    for arguments in [(path,), (str(path),), (stereo, 22_050), (stereo.T, 22_050)]:
        actual = model.predict_scores(*arguments).to_dataframe()
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=0, atol=1e-6)


def test_call_scores_match_predict_without_background_column(get_model, predict_to_file, tmp_path):
    path = write_audio(tmp_path / "a.wav", WAVEFORM, codec="pcm_f32le")
    expected = np.load(predict_to_file("calls", path))[:, 1:]
    model = get_model("calls")
    for output in (model.predict_scores(path), model.predict_scores(WAVEFORM, SAMPLE_RATE)):
        np.testing.assert_array_equal(output.scores, expected)
        assert output.scores.shape == (150, len(model.class_names))
        assert output.times[[0, -1]].tolist() == [0.01, 2.99]


def test_detections_of_path_and_image_match_predict(get_model, predict_to_file, tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(FRAMES[5]).save(path)
    expected = np.load(predict_to_file("ssd", path))
    assert len(expected)
    for media in (path, FRAMES[5], Image.open(path)):
        output = get_model("ssd").predict_scores(media)
        np.testing.assert_array_equal(output.boxes, expected[:, :4])
        np.testing.assert_allclose(output.scores.max(axis=1), expected[:, 4], atol=1e-7)
        np.testing.assert_array_equal(output.scores.argmax(axis=1), expected[:, 5])
        assert not output.times.any()


def test_track_scores_of_path_and_frames_match_predict(get_model, predict_to_file, tmp_path):
    waveform = np.repeat(WAVEFORM, VIDEO_SAMPLE_RATE // SAMPLE_RATE)
    (tmp_path / "study").mkdir()
    path = write_video(tmp_path / "study/a.mov", FRAMES, rate=FPS, waveform=waveform)
    track = np.array([[0.5, 5, 5, 50, 50], [1.5, 25, 5, 70, 50], [2.5, 45, 5, 90, 50]])
    boxes = pd.DataFrame(track, columns=["time", "x1", "y1", "x2", "y2"])
    boxes = boxes.assign(file=path.name, label="ape", track="1")
    Study(path.parent, pd.DataFrame({"file": [path.name]}), boxes=boxes).save()
    expected = pd.read_csv(predict_to_file("audiovisual", path.parent)).drop(columns="track")
    decoded_frames = [frame.pixels for frame in read_frames(path)]
    decoded_waveform = np.concatenate(list(stream_audio(path, VIDEO_SAMPLE_RATE)))
    model = get_model("audiovisual")
    outputs = [
        model.predict_scores(path, track=track),
        model.predict_scores(
            decoded_frames, VIDEO_SAMPLE_RATE, fps=FPS, waveform=decoded_waveform, track=track
        ),
    ]
    for output in outputs:
        pd.testing.assert_frame_equal(output.to_dataframe(), expected, check_dtype=False, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["audio", "calls"])
def test_audio_embeddings_have_times_of_scores(get_model, name):
    output = get_model(name).compute_embeddings(WAVEFORM, SAMPLE_RATE)
    np.testing.assert_array_equal(output.times, get_model(name).predict_scores(WAVEFORM, SAMPLE_RATE).times)
    assert output.embeddings.dtype == np.float32
    assert len(output.embeddings) == len(output.times)
    assert output.embeddings.std(axis=0).max() > 0


def test_embeddings_of_missing_modality_are_nan(get_model):
    model = get_model("audiovisual")
    is_missing = np.isnan(model.compute_embeddings(FRAMES, fps=FPS).embeddings).all(axis=0)
    assert is_missing[0]
    assert not is_missing[-1]
    assert np.isfinite(
        model.compute_embeddings(FRAMES, SAMPLE_RATE, fps=FPS, waveform=WAVEFORM).embeddings
    ).all()


def test_detector_embeds_each_frame_as_an_image(get_model):
    output = get_model("yolo").compute_embeddings(FRAMES[:3], fps=FPS)
    assert output.times.tolist() == [0, 0.1, 0.2]
    (expected,) = get_model("yolo").compute_embeddings(FRAMES[2]).embeddings
    assert output.embeddings.shape == (3, len(expected))
    assert np.linalg.norm(output.embeddings - expected, axis=1).argmin() == 2


def test_integer_waveform_is_scaled(get_model):
    integers = np.int16(WAVEFORM * 2**15)
    expected = get_model("audio").predict_scores(integers / 2**15, SAMPLE_RATE).scores
    np.testing.assert_array_equal(get_model("audio").predict_scores(integers, SAMPLE_RATE).scores, expected)


def test_frames_of_odd_size_are_written_losslessly(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(4, 33, 47, 3), dtype=np.uint8)
    decoded = list(read_frames(write_frames(tmp_path, frames, 29.97, None, None)))
    np.testing.assert_array_equal([frame.pixels for frame in decoded], frames)
    np.testing.assert_allclose([frame.time for frame in decoded], np.arange(4) / 29.97)


@pytest.mark.parametrize(
    ("name", "media", "options", "message"),
    [
        ("audio", WAVEFORM, {}, "needs its sample_rate="),
        ("audio", WAVEFORM, {"sample_rate": 16}, "sample_rate=16: use a number from"),
        ("audio", WAVEFORM[:0], {"sample_rate": SAMPLE_RATE}, r"not float32 \[0\]"),
        ("audio", WAVEFORM * np.nan, {"sample_rate": SAMPLE_RATE}, "NaN or infinite"),
        ("audio", FRAMES[0], {}, "The image array: has no"),
        ("audio", "missing.wav", {}, r"missing\.wav: no such file"),
        ("audio", "a.wav", {"sample_rate": SAMPLE_RATE}, "apply to arrays"),
        ("audio", "a.wav", {"track": [[0, 0, 0, 9, 9]]}, "track= applies only"),
        ("audiovisual", FRAMES, {}, "need their fps="),
        ("audiovisual", FRAMES, {"fps": FPS, "track": [[0, 9, 0, 0, 9]]}, "x1 < x2"),
        ("yolo", FRAMES[0] / 255, {}, "must be uint8 RGB"),
        ("yolo", WAVEFORM, {"sample_rate": SAMPLE_RATE}, "The waveform array: has no"),
    ],
)
def test_invalid_input_is_rejected(get_model, name, media, options, message):
    with pytest.raises(InputError, match=message):
        get_model(name).predict_scores(media, **options)


@pytest.mark.slow
def test_load_model_does_not_import_lightning(checkpoint_directory):
    script = (
        "import sys, numpy, chimpbench\n"
        "chimpbench.load_model(sys.argv[1]).predict_scores(numpy.zeros(16_000), 16_000)\n"
        "assert 'pytorch_lightning' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, checkpoint_directory / "audio"], check=True)
