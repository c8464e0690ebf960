_target_: mylab.ConvEncoder
width: 32
sample_rate: ${model.audio.sample_rate}
