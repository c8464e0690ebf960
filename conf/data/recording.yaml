defaults:
  - behaviour
  - _self_

max_chunks: null  # of a recording in a training step; by default 4 for video, 10 for audio and 100 if frozen
module:
  _target_: chimpbench.data.RecordingDataModule
  max_chunk_count: ${data.max_chunks}
