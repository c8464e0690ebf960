_target_: chimpbench.networks.WaveformFrontEnd
_optional_: [name]
name: waveform
