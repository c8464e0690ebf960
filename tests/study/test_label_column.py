import pytest
from PIL import Image

import chimpbench
from chimpbench.errors import InputError
from chimpbench.files import read_json, write_json
from chimpbench.study.labels import Labels
from chimpbench.study.validated_study import ValidatedStudy
from tests.helpers.audio import generate_tone, write_audio, write_tables


def test_each_cell_is_one_event_over_its_recording_and_a_blank_is_unreviewed(tmp_path):
    write_audio(tmp_path / "a.wav", generate_tone(2))
    write_audio(tmp_path / "b.wav", generate_tone(1))
    Image.new("RGB", (8, 8)).save(tmp_path / "c.png")
    write_tables(
        tmp_path,
        recordings='file,Call type\na.wav,"hoot, loud"\nb.wav,\nc.png,01\n',
        events="file,start,end,label\nb.wav,5,4,knock\n",
        reviewed="file,start,end\nb.wav,0,1\n",
    )
    study = ValidatedStudy(tmp_path, label_column="call type")
    assert study.label_column == "call type"
    events = study.study.events[["file", "start", "end", "label"]].to_numpy().tolist()
    assert events == [["a.wav", 0, 2, "hoot, loud"], ["c.png", 0, 0, "01"]]
    assert Labels(study.study, study.study.classes).files == ["a.wav", "c.png"]


@pytest.mark.parametrize(
    ("cells", "column", "message"),
    [
        (("Hoot", "hoot"), "call", "'Hoot' for a.wav and 'hoot' for b.wav"),
        (("", ""), "call", "blank in every row"),
        (("hoot", "knock"), "species", "has no column 'species'"),
    ],
)
def test_an_unusable_column_is_rejected(tmp_path, cells, column, message):
    write_tables(tmp_path, recordings="file,call\na.wav,{}\nb.wav,{}\n".format(*cells))
    with pytest.raises(InputError, match=message):
        ValidatedStudy(tmp_path, open_media=False, label_column=column)


def test_predictions_are_evaluated_on_a_column_without_media(tmp_path):
    study = write_tables(tmp_path / "study", recordings="file,call\na.wav,hoot\nb.wav,knock\nc.wav,\n")
    predictions = write_tables(
        tmp_path / "predictions",
        recordings="file,duration\na.wav,10\nb.wav,10\nc.wav,10\n",
        events="file,start,end,label\na.wav,0,10,hoot\nb.wav,0,10,knock\nc.wav,0,10,hoot\n",
    )
    overrides = {"data.root": study, "data.label_column": "call", "level": "scene"}
    metrics = chimpbench.evaluate(overrides, predictions=predictions, out=tmp_path / "out").metrics
    assert (metrics["test/ap"], metrics["test/f1"], metrics["test/recordings"]) == (1, 1, 2)


def test_evaluate_defaults_to_the_column_in_the_prediction_metadata(audio_run, audio_study, tmp_path):
    predictions = chimpbench.predict(
        checkpoint=audio_run.out, input=audio_study / "2013", out=tmp_path / "predictions"
    ).out
    info = read_json(predictions / "study.json")
    info["prediction"]["label_column"] = "call"
    write_json(predictions / "study.json", info)
    study = write_tables(tmp_path / "study", recordings="file,call\n0.wav,hoot\n1.wav,knock\n2.wav,\n")
    result = chimpbench.evaluate({"data.root": study}, predictions=predictions, out=tmp_path / "column")
    assert result.metrics["test/recordings"] == 2
    result = chimpbench.evaluate({"data.root": audio_study}, predictions=predictions, out=tmp_path / "events")
    assert result.metrics["test/ap"] == pytest.approx(audio_run.metrics["test/ap"], abs=0.01)
