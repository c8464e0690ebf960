# The keys that are null are derived from the training split; see docs/audio-settings.md.
_target_: chimpbench.networks.SpectrogramFrontEnd
_optional_: [name, mels, n_mels, sample_rate, fft, n_fft, hop, hop_length,
             low_hz, f_min, high_hz, f_max, corner_hz, log_offset]
name: log_mel
sample_rate: null
fft: null         # samples
hop: null         # the samples in a frame
mels: 64          # the number of bands
low_hz: null
high_hz: null
corner_hz: null   # bands are evenly spaced below it, and logarithmically above
log_offset: null  # the magnitude whose square is added to the power before the logarithm
n_mels: ${.mels}
n_fft: ${.fft}
hop_length: ${.hop}
f_min: ${.low_hz}
f_max: ${.high_hz}
