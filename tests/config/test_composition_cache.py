import pytest

from chimpbench.config import composition
from chimpbench.config.composition import compose_config, compose_templates, run_hydra


@pytest.mark.parametrize(
    "overrides",
    [
        ["input=1", "out='007'", "fill=FALSE", "tracker.overlap=1e-3", "tracker.patience=inf", "input=2"],
        ["parts=[a,'b c',[1]]", "tracker.overlap=null", "tracker=siamese", "out=a\\,b", "fill=???"],
        ["tracker.iou_threshold=[1]", "tracker._optional_=[]", "input=", "out=str(1)", "tracker.overlap=a"],
        ["out=${input}", "input=a"],
        ["tracker={overlap:0.5}"],
        ["~tracker.overlap", "++fill=false"],
    ],
)
def test_cached_composition_equals_hydras(overrides):
    expected, _ = run_hydra("track", overrides, None)
    assert repr(compose_templates("track", overrides, None)[0]) == repr(expected)


def test_runs_that_differ_in_values_share_one_composition_and_no_state(monkeypatch):
    first = compose_config("train", ["model=audio", "data.root=a", "model.head.hidden=[3]"])
    first.templates["data"]["test_sources"].append("model")
    monkeypatch.delattr(composition, "compose")
    second = compose_config("train", ["data.root=b", "model=audio", "seed=4"]).flat_values
    assert (second["data.root"], second["seed"]) == ("b", 4)
    assert second["model.network.hidden_sizes"] == [512, 256]
    assert second["data.test_sources"] == ["full"]


def test_edited_user_file_is_read_again(tmp_path):
    path = tmp_path / "tracker" / "strict.yaml"
    path.parent.mkdir()
    for overlap in (0.7, 0.8):
        path.write_text(f"defaults: [motion, _self_]\noverlap: {overlap}\n")
        config = compose_config("track", ["input=a", "tracker=strict"], tmp_path)
        assert config.flat_values["tracker.iou_threshold"] == overlap
