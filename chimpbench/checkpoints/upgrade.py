"""Converting a checkpoint record from format 1 to format 2.

Format 1 stored the `model` config node. Its keys and model names are fixed, and so are the tables here.
"""

from collections.abc import Mapping
from typing import Any

Config = dict[str, Any]

MODALITIES_BY_MODEL = {"audio": ("audio",), "visual": ("visual",), "audiovisual": ("audio", "visual")}
DETECTOR_CLASSES = {"yolo": "Yolo", "ssd": "Ssd", "mask_rcnn": "MaskRcnn"}
YOLO_HEAD_CLASSES = {"dense": "AnchorFreeHead", "anchors": "AnchorHead"}
SEQUENCE_CLASSES = {"lstm": "Lstm", "autoregressive": "AutoregressiveLstm", "transformer": "Transformer"}
# These map each constructor parameter to its key in format 1.
LSTM_KEYS = {
    "direction_count": "directions",
    "num_layers": "layers",
    "hidden_size": "width",
    "dropout": "dropout",
}
TRANSFORMER_KEYS = {
    "num_layers": "layers",
    "hidden_size": "width",
    "num_heads": "heads",
    "dim_feedforward": "feed_forward",
    "dropout": "dropout",
}
LOG_MEL_KEYS = {
    "sample_rate": "sample_rate",
    "n_fft": "fft",
    "hop_length": "hop",
    "n_mels": "mels",
    "f_min": "low_hz",
    "f_max": "high_hz",
    "log_offset": "log_offset",
}
VISUAL_KEYS = {
    "temporal": "temporal",
    "frozen": "frozen",
    "static_gain": "still_gain",
    "temporal_head": "temporal_head",
    "image_size": "size",
    "box_smoothing_seconds": "steady",
    "box_margin": "margin",
    "fps": "fps",
}
GEOMETRY_KEYS = {"feature_dim": "features", "output_stride": "cell", "centre": "centre", "context": "context"}
NECK_KEYS = {"widths": "widths", "depth": "depth", "spp": "pooling", "bottom_up": "bottom_up"}


def upgrade_record(record: Mapping[str, Any]) -> Config:
    """Return a format 1 record in format 2. Its network has the same `state_dict` keys and outputs."""
    model = record["model"]
    if model["name"] in MODALITIES_BY_MODEL:
        task_class = "BehaviourTask"
        network = _convert_behaviour_network(model)
    elif model["name"] == "calls":
        task_class = "CallDetectionTask"
        network = _convert_call_network(model)
    else:
        task_class = "ObjectDetectionTask"
        network = _convert_detector(model)
    return {key: value for key, value in record.items() if key != "model"} | {
        "format_version": 2,
        "model_name": model["name"],
        "task_target": f"chimpbench.tasks.{task_class}",
        "network": network,
    }


def _convert_behaviour_network(model: Config) -> Config:
    encoders = {
        modality: _convert_encoder(model, modality) for modality in MODALITIES_BY_MODEL[model["name"]]
    }
    return _make_node(
        "BehaviourNetwork",
        encoders=encoders,
        class_names=model["classes"],
        level=model["level"],
        chunk_point_count=model["chunk_points"],
        window_seconds=model["window"],
        stride_seconds=model["stride"],
        scoring=model["scoring"],
        hidden_sizes=model["head"]["hidden"],
        dropout=model["head"]["dropout"],
        fusion=_make_node("ConcatFusion", _partial_=True),
    )


def _convert_encoder(model: Config, modality: str) -> Config:
    encoder = model[modality]
    stored_architecture = encoder["built"]
    architecture_config = {
        "backbone": stored_architecture["recipe"],
        "geometry": _rename_keys(stored_architecture["geometry"], GEOMETRY_KEYS),
    }
    arguments = {
        "backbone": encoder["backbone"],
        "window_seconds": encoder["window"] or model["window"],
        "stride_seconds": model["stride"],
        "pooling": model["pooling"],
        "chunk_point_count": model["chunk_points"],
        "architecture_config": architecture_config,
    }
    if modality == "visual":
        return _make_node("VisualEncoder", **_rename_keys(encoder, VISUAL_KEYS), **arguments)
    architecture_config["unstrided_layers"] = stored_architecture["unstrided"]
    front_end = _make_node("LogMel", **_rename_keys(encoder, LOG_MEL_KEYS))
    return _make_node("AudioEncoder", front_end=front_end, channel=encoder["channel"], **arguments)


def _convert_call_network(model: Config) -> Config:
    sequence = model["sequence"]
    keys = TRANSFORMER_KEYS if sequence["name"] == "transformer" else LSTM_KEYS
    return _make_node(
        "CallNetwork",
        front_end=_convert_front_end(model),
        sequence_model=_make_node(
            SEQUENCE_CLASSES[sequence["name"]], _partial_=True, **_rename_keys(sequence, keys)
        ),
        call_labels=model["calls"],
        binary=model["binary"],
        frame_labels=model["labels"],
        feature_dropout=model["feature_dropout"],
        feature_chunk_seconds=model["feature_chunk"],
        chunk_seconds=model["chunk"],
        channel=model["channel"],
    )


def _convert_front_end(model: Config) -> Config:
    features = model["features"]
    if features["name"] == "waveform":
        return _make_node("WaveformFrontEnd")
    if features["name"] != "wav2vec2":
        return _make_node("SpectrogramFrontEnd", n_mels=features.get("mels"), log=features.get("log", True))
    stored_architecture = model["built"]
    architecture_config = {
        "config": stored_architecture["config"],
        "is_last_layer": stored_architecture["last"],
        "normalize": stored_architecture.get("normalize", True),  # always done before the key was added
        "weights": stored_architecture["weights"],
    }
    return _make_node(
        "Wav2Vec2FrontEnd",
        backbone=model["backbone"],
        layer=model["layer"],
        architecture_config=architecture_config,
    )


def _convert_detector(model: Config) -> Config:
    node = _make_node(
        DETECTOR_CLASSES[model["name"]],
        class_names=model["classes"],
        backbone=model["backbone"],
        image_size=model["size"],
        parts=model["parts"],
        postprocessing=model["post"],
        architecture_config=model["built"],
    )
    if model["name"] == "mask_rcnn":
        node["mask_class_names"] = model["outlined"]
    if model["name"] == "yolo":
        node["strides"] = model["strides"]
        node["neck"] = _make_node("PanNeck", _partial_=True, **_rename_keys(model["neck"], NECK_KEYS))
        node["head"] = _make_node(YOLO_HEAD_CLASSES[model["head"]], _partial_=True)
        node["anchors"] = model["anchors"] if model["head"] == "anchors" else None
    return node


def _make_node(class_name: str, **arguments: Any) -> Config:
    return {"_target_": f"chimpbench.networks.{class_name}", **arguments}


def _rename_keys(values: Mapping[str, Any], stored_keys: Mapping[str, str]) -> Config:
    return {name: values[stored_key] for name, stored_key in stored_keys.items()}
