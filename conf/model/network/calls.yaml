_target_: chimpbench.networks.CallNetwork
_optional_: [sequence_model, feature_dropout]
front_end: ${model.features}
sequence_model: ${model.sequence}
feature_dropout: ${model.feature_dropout}
feature_chunk_seconds: ${model.feature_chunk}
chunk_seconds: ${model.chunk}
channel: ${model.channel}
binary: ${model.binary}
frame_labels: ${model.labels}
