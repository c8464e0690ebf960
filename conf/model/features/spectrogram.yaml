_target_: chimpbench.networks.SpectrogramFrontEnd
_optional_: [name]
name: spectrogram
log: true
