import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import chimpbench
from chimpbench.checkpoints.loaded import LoadedCheckpoint
from chimpbench.config.schemas import InferenceConfig
from chimpbench.errors import InputError
from chimpbench.inference import engine, network_export
from chimpbench.inference.exported_network import ExportedDetector, ExportedNetwork, SpectrumInput
from chimpbench.networks import Yolo
from chimpbench.networks.spectrum import PowerSpectrum
from chimpbench.networks.yolo_heads import AnchorHead
from chimpbench.study.tables import Study
from tests.helpers.audio import generate_background_audio, read_scores, write_audio
from tests.helpers.detection import draw_blob_image
from tests.helpers.video import write_flash_and_beep, write_video

CPU_KEYWORDS = {"device": "cpu", "precision": "fp32"}
PREDICT_WITHOUT_TORCH_SCRIPT = """
import sys, chimpbench.cli
assert chimpbench.cli.main(sys.argv[1:]) == 0
assert "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Recordings of several chunks, of less than a frame, with silence, and with a late sound track."""
    directory = tmp_path_factory.mktemp("archive")
    samples = generate_background_audio(0, [(2, 4, "hoot"), (60, 62, "knock")], seconds=70)
    write_audio(directory / "long.wav", samples)
    write_audio(directory / "short.wav", samples[:300])
    write_audio(directory / "silence.wav", np.r_[samples[:80_000], np.zeros(80_000)])
    write_flash_and_beep(directory / "late.mkv", audio_offset=2.5)
    return directory


@pytest.fixture
def graph_calls(default_engine, monkeypatch):
    """Record each run of a graph."""
    calls = []
    run_graph = ExportedNetwork._run_graph
    monkeypatch.setattr(
        ExportedNetwork, "_run_graph", lambda *arguments: calls.append(1) or run_graph(*arguments)
    )
    return calls


@pytest.mark.parametrize("center", [True, False])
def test_numpys_spectrum_is_torchs(center):
    waveforms = np.random.default_rng(0).normal(size=(2, 1000)).astype(np.float32)
    window = torch.hamming_window(75) if center else None
    expected = PowerSpectrum(75, 20, center, window)(torch.from_numpy(waveforms)).mT
    spectrum = SpectrumInput("name", 75, 20, center, window.tolist() if center else None)
    np.testing.assert_allclose(spectrum.compute_power(waveforms), expected, rtol=1e-3, atol=1e-4)


def test_the_graph_gives_torchs_scores_and_tables(audio_run, archive, tmp_path, graph_calls):
    keywords = {
        "checkpoint": audio_run.out,
        "input": archive,
        "chunk": 30,
        "device": "cpu",
        "precision": "fp32",
    }
    expected = chimpbench.predict(keywords, engine="torch", out=tmp_path / "torch").out
    assert not graph_calls
    chimpbench.predict(keywords, out=tmp_path / "export")
    graph_calls.clear()
    actual = chimpbench.predict(keywords, out=tmp_path / "graph").out
    assert len(graph_calls) > len(read_scores(actual))
    for name, scores in read_scores(expected).items():
        pd.testing.assert_frame_equal(read_scores(actual)[name], scores, atol=1e-5)
    assert Study.load(actual).info == Study.load(expected).info
    pd.testing.assert_frame_equal(Study.load(actual).events, Study.load(expected).events, atol=1e-5)


@pytest.mark.parametrize("key", ["checkpoint", "detector"])
def test_a_cached_graph_runs_without_importing_torch(key, request, archive, tmp_path, cli, default_engine):
    run = request.getfixturevalue("audio_run" if key == "checkpoint" else "yolo_run")
    arguments = [
        "predict",
        f"{key}={run.out}",
        f"input={archive / 'late.mkv'}",
        "device=cpu",
        "precision=fp32",
    ]
    assert cli(*arguments, f"out={tmp_path / 'first'}")[0] == 0
    command = [sys.executable, "-c", PREDICT_WITHOUT_TORCH_SCRIPT, *arguments, f"out={tmp_path / 'second'}"]
    subprocess.run(command, check=True, capture_output=True)
    table = "events.csv" if key == "checkpoint" else "boxes.csv"
    assert (tmp_path / "first" / table).read_text() == (tmp_path / "second" / table).read_text()


def test_a_detectors_graph_gives_torchs_tracks_at_any_aspect_ratio(yolo_run, tmp_path, graph_calls):
    (tmp_path / "in").mkdir()
    for name, size in {"wide": (288, 96), "square": (192, 192)}.items():
        frames = [draw_blob_image([(6 * step, 4, 80)], size)[0] for step in range(9)]
        write_video(tmp_path / f"in/{name}.mp4", frames)
    keywords = {"checkpoint": yolo_run.out, "input": tmp_path / "in"} | CPU_KEYWORDS
    expected = Study.load(chimpbench.predict(keywords, engine="torch", out=tmp_path / "torch").out)
    actual = Study.load(chimpbench.predict(keywords, out=tmp_path / "graph").out)
    assert len(graph_calls) >= 18
    assert expected.boxes["file"].nunique() == 2
    assert actual.info == expected.info
    pd.testing.assert_frame_equal(actual.boxes, expected.boxes, atol=0.11)
    np.testing.assert_allclose(actual.boxes["score"], expected.boxes["score"], atol=1e-4)


@pytest.mark.parametrize(
    "arguments", [{"tiling": {"tile": 128, "levels": 2}}, {"head": AnchorHead, "anchors": [[20, 30]] * 9}]
)
def test_tiles_and_anchors_give_torchs_candidates(arguments):
    torch.manual_seed(0)
    network = Yolo(["a", "b"], "test_resnet", pretrained=False, image_size=192, **arguments).eval()
    checkpoint = LoadedCheckpoint(
        network, "yolo", "chimpbench.tasks.ObjectDetectionTask", {}, {}, frozenset()
    )
    header, graph = network_export.export_checkpoint(checkpoint, InferenceConfig(**CPU_KEYWORDS))
    exported = ExportedDetector(graph, json.loads(json.dumps(header["network"])))
    network.candidate_count = exported.candidate_count = 10_000  # all, since near ties may differ at a limit
    images = np.random.default_rng(0).integers(0, 256, (2, 96, 192, 3), np.uint8)
    with torch.no_grad():
        expected = network(torch.from_numpy(images)).numpy()
    np.testing.assert_allclose(np.sort(exported(images), axis=1), np.sort(expected, axis=1), atol=1e-3)


def test_a_slower_graph_is_used_only_for_one_short_recording(
    audio_run, archive, tmp_path, monkeypatch, graph_calls
):
    keywords = {"checkpoint": audio_run.out} | CPU_KEYWORDS
    monkeypatch.setattr(engine, "MAX_SLOWDOWN", 0.0)
    monkeypatch.setattr(engine, "SHORT_JOB_SECONDS", 5.0)
    chimpbench.predict(keywords, input=archive / "short.wav", out=tmp_path / "short")
    assert graph_calls
    graph_calls.clear()
    chimpbench.predict(keywords, input=archive / "silence.wav", out=tmp_path / "long")
    assert not graph_calls


def test_an_audio_model_is_rejected_as_a_detector(audio_run, archive, tmp_path, default_engine):
    keywords = {"input": archive / "short.wav"} | CPU_KEYWORDS
    chimpbench.predict(keywords, checkpoint=audio_run.out, out=tmp_path / "audio")
    with pytest.raises(InputError, match="takes a run of a detector"):
        chimpbench.predict(keywords, detector=audio_run.out, out=tmp_path / "detector")


def test_a_graph_with_other_scores_is_not_used(audio_run, archive, tmp_path, cli, monkeypatch, graph_calls):
    monkeypatch.setattr(network_export, "SCORE_TOLERANCE", -1.0)
    arguments = [
        "predict",
        f"checkpoint={audio_run.out}",
        f"input={archive / 'short.wav'}",
        "device=cpu",
        "precision=fp32",
    ]
    arguments.append(f"cache.dir={tmp_path / 'cache'}")
    status, printed = cli(*arguments, f"out={tmp_path / 'first'}")
    assert (status, "runs in PyTorch" in printed, len(graph_calls)) == (0, True, 1)
    assert "Exporting" not in cli(*arguments, f"out={tmp_path / 'second'}")[1]
