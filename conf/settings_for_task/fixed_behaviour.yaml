model:
  window: 3.0
  stride: 0.5
  audio: {sample_rate: 16000, fft: 512, hop: 160, mels: 64, low_hz: 125, high_hz: 7500, log_offset: 0.001}
  optimizer: {schedule: cosine}
