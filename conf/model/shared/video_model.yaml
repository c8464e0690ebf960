# What a pretrained video model changes.
model:
  visual:
    size: null  # as its weights expect
