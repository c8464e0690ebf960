"""Tiny pretrained models with random weights, saved as their own libraries save them."""

import numpy as np
import torch

ATTENTION_SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
GRAPH_SAMPLES = 4000
GRAPH_FEATURES = 16


def save_model(directory, model_class, config, preprocessor):
    """Save a random model, whose weights are large enough for every layer to matter. Return it."""
    torch.manual_seed(0)
    model = model_class(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(directory)
    preprocessor.save_pretrained(directory)
    return model


def save_whisper(directory):
    """Save a Whisper that takes 2 s. Return the model and its feature extractor."""
    from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

    sizes = {"d_model": 16, "vocab_size": 8, "num_mel_bins": 40, "max_source_positions": 100}
    sizes |= {
        f"{part}_{name}": 2 for part in ("encoder", "decoder") for name in ("layers", "attention_heads")
    }
    sizes |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "begin_suppress_tokens": None}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1)
    extractor = WhisperFeatureExtractor(feature_size=40, chunk_length=2)
    config = WhisperConfig(**sizes, **tokens)
    return save_model(directory, WhisperForConditionalGeneration, config, extractor), extractor


def save_ast(directory):
    """Save an AST that takes 1.28 s. Return the model and its feature extractor."""
    from transformers import ASTConfig, ASTFeatureExtractor, ASTForAudioClassification

    extractor = ASTFeatureExtractor(num_mel_bins=36, max_length=128, mean=-3.0, std=4.0)
    config = ASTConfig(**ATTENTION_SIZES, intermediate_size=16, num_mel_bins=36, max_length=128)
    return save_model(directory, ASTForAudioClassification, config, extractor), extractor


def save_video_model(directory, model_type):
    """Save a VideoMAE or V-JEPA 2 for 4 frames of 32 pixels. Return the model and its processor."""
    import transformers

    normalization = {"image_mean": [0.3, 0.4, 0.5], "image_std": [0.2, 0.3, 0.4]}
    options = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}, **normalization}
    if model_type == "videomae":
        config = transformers.VideoMAEConfig(
            **ATTENTION_SIZES, intermediate_size=16, image_size=32, num_frames=4
        )
        processor = transformers.VideoMAEImageProcessor(**options)
        return save_model(
            directory, transformers.VideoMAEForVideoClassification, config, processor
        ), processor
    predictor_sizes = {"pred_hidden_size": 12, "pred_num_attention_heads": 1, "pred_num_hidden_layers": 1}
    config = transformers.VJEPA2Config(**ATTENTION_SIZES, **predictor_sizes, crop_size=32, frames_per_clip=4)
    processor = transformers.VJEPA2VideoProcessor(**normalization)
    return save_model(directory, transformers.VJEPA2Model, config, processor), processor


def make_graph_weights(sample_count=GRAPH_SAMPLES, feature_count=GRAPH_FEATURES):
    """Return the weights [features, samples] of a filter bank, and those [3, features] of a classifier."""
    phases = np.linspace(0.02, 0.5, feature_count)[:, None] * np.arange(sample_count)
    classifier = np.random.default_rng(0).normal(size=(3, feature_count))
    return (np.sin(phases) / sample_count**0.5).astype(np.float32), classifier.astype(np.float32)


def save_onnx(path, output_names=("logits",), **metadata):
    """Save a graph whose tensor `embedding` is `relu(filters @ waveform)`."""
    from onnx import TensorProto, helper, numpy_helper, save

    filters, classifier = make_graph_weights()
    nodes = [
        helper.make_node("Gemm", ["waveform", "filters"], ["responses"], transB=1),
        helper.make_node("Relu", ["responses"], ["embedding"]),
        helper.make_node("Gemm", ["embedding", "classifier"], ["logits"], transB=1),
    ]
    sizes = {"waveform": GRAPH_SAMPLES, "embedding": GRAPH_FEATURES, "logits": 3}
    values = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", sizes[name]])
        for name in ("waveform", *output_names)
    ]
    weights = [numpy_helper.from_array(filters, "filters"), numpy_helper.from_array(classifier, "classifier")]
    graph = helper.make_graph(nodes, "filter_bank", values[:1], values[1:], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    save(model, path)
    return path


def save_tflite(path):
    """Save the graph of `save_onnx`, with only the logits as its output."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def make_object(object_class, **fields):
        instance = object_class()
        vars(instance).update(fields)
        return instance

    def make_dense_layer(inputs, output, activation):
        options = make_object(schema.FullyConnectedOptionsT, fusedActivationFunction=activation)
        options_type = schema.BuiltinOptions.FullyConnectedOptions
        fields = {"builtinOptions": options, "builtinOptionsType": options_type}
        return make_object(schema.OperatorT, inputs=[*inputs, -1], outputs=[output], **fields)

    filters, classifier = make_graph_weights()
    tensors = [
        make_object(schema.TensorT, name=name, shape=list(shape), buffer=buffer)
        for name, shape, buffer in [
            ("waveform", (1, GRAPH_SAMPLES), 0),
            ("filters", filters.shape, 1),
            ("pooled", (1, GRAPH_FEATURES), 0),
            ("classifier", classifier.shape, 2),
            ("logits", (1, 3), 0),
        ]
    ]
    operators = [
        make_dense_layer([0, 1], 2, schema.ActivationFunctionType.RELU),
        make_dense_layer([2, 3], 4, 0),
    ]
    code = schema.BuiltinOperator.FULLY_CONNECTED
    buffers = [
        make_object(schema.BufferT, data=data.view(np.uint8).ravel()) for data in (filters, classifier)
    ]
    model = make_object(
        schema.ModelT,
        version=3,
        operatorCodes=[make_object(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)],
        subgraphs=[
            make_object(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[4], operators=operators)
        ],
        buffers=[schema.BufferT(), *buffers],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path
