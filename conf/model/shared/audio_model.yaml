# What a pretrained audio model changes.
model:
  audio:
    sample_rate: null  # as its weights expect
