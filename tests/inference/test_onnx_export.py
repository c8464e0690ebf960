import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import chimpbench
from chimpbench.checkpoints.io import LoadedCheckpoint
from chimpbench.errors import InputError
from chimpbench.inference.chunked_inference import ChunkedInference
from chimpbench.inference.onnx_export import AudioOnnxWrapper, write_onnx
from chimpbench.media.audio_readers import StreamingAudioReader
from chimpbench.media.cache import Cache
from chimpbench.runtime.devices import DeviceExecutor
from chimpbench.study.tables import Study
from tests.helpers.audio import SAMPLE_RATE, generate_background_audio, read_scores, write_audio
from tests.helpers.detection import XYXY_COLUMNS, draw_blob_image
from tests.helpers.networks import build_random_network


def open_session(path):
    session = onnxruntime.InferenceSession(path)
    entries = session.get_modelmeta().custom_metadata_map
    return session, {key: json.loads(text) for key, text in entries.items()}


@pytest.mark.slow
def test_exported_audio_model_matches_predict(cli, audio_run, tmp_path):
    samples = generate_background_audio(5, [(2, 3.5, "hoot"), (5, 6, "knock")], seconds=7.3)
    path = write_audio(tmp_path / "in/a.wav", np.r_[samples, np.zeros(2 * SAMPLE_RATE)])
    prediction = chimpbench.predict(
        checkpoint=audio_run.out, input=path, precision="fp32", out=tmp_path / "predictions"
    )
    assert cli("export", f"input={audio_run.out}", "format=onnx", "seconds=9.3", f"out={tmp_path}/x")[0] == 0
    session, metadata = open_session(tmp_path / "x/model.onnx")
    sample_rate = metadata["sample_rate"]
    (scores,) = session.run(
        None, {"sound": StreamingAudioReader(path, sample_rate, 1).read(0, round(9.3 * sample_rate))}
    )
    expected = read_scores(prediction.out)["in/a.wav"][[f"score/{label}" for label in metadata["classes"]]]
    np.testing.assert_allclose(scores, expected, atol=1e-3)
    assert not scores[-2:].any()
    assert np.ptp(scores, axis=0).min() > 0.5
    assert metadata["stride"] == 0.5
    assert b"onnx_export.py" not in (tmp_path / "x/model.onnx").read_bytes()


@pytest.mark.parametrize("override", ["model.scoring=window", "model.audio.backbone=test_vit"])
def test_wrapper_of_fixed_length_network_matches_chunked_inference(tmp_path, override):
    path = write_audio(tmp_path / "a.wav", generate_background_audio(5, [(2, 3.5, "hoot")], seconds=5.2))
    network = build_random_network(
        "model.audio.backbone=test_resnet", override, chunk_points=1 if "window" in override else 4
    )
    executor = DeviceExecutor.from_names("cpu", "fp32")
    scores = executor(
        AudioOnnxWrapper(network, 5.2),
        StreamingAudioReader(path, SAMPLE_RATE, 1).read(0, round(5.2 * SAMPLE_RATE)),
    )
    inference = ChunkedInference(network, Cache.from_config(), executor)
    np.testing.assert_allclose(
        scores, inference.score_recording(inference.open_recording(path, None)).subjects[""][1], atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("run_fixture", ["yolo_run", "ssd_run"])
def test_exported_detector_matches_predict(request, run_fixture, tmp_path):
    run = request.getfixturevalue(run_fixture)
    (tmp_path / "in").mkdir()
    image, _ = draw_blob_image([(10, 30, 60), (110, 40, 50)], (180, 110))
    Image.fromarray(image).save(tmp_path / "in/a.png")
    prediction = chimpbench.predict(
        checkpoint=run.out, input=tmp_path / "in", precision="fp32", out=tmp_path / "predictions"
    )
    expected = Study.load(prediction.out).boxes.sort_values("score", ascending=False)
    (model_path,) = chimpbench.export(input=run.out, format="onnx", size="180x110", out=tmp_path / "x").files
    session, metadata = open_session(model_path)
    (boxes,) = session.run(None, {"picture": image})
    assert len(expected) > 1
    assert [metadata["classes"][int(label)] for label in boxes[:, 5]] == expected["label"].tolist()
    np.testing.assert_allclose(boxes[:, :4], expected[XYXY_COLUMNS], atol=0.5)
    np.testing.assert_allclose(boxes[:, 4], expected["score"], atol=0.01)
    assert session.run(None, {"picture": draw_blob_image([], (180, 110))[0]})[0].shape == (0, 6)


def test_visual_model_is_rejected(tmp_path):
    network = build_random_network("model=visual")
    checkpoint = LoadedCheckpoint(network, "visual", "chimpbench.tasks.BehaviourTask", {}, {}, frozenset())
    with pytest.raises(InputError, match="This is model=visual"):
        write_onnx(checkpoint, tmp_path / "model.onnx", 10, (64, 64), None)
