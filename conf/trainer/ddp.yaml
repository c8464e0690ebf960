# Every GPU of one machine, sharing each batch.
defaults:
  - default
  - _self_

devices: auto
