# A linear layer on an attention-weighted mean of each window.
defaults:
  - /model/shared/attention_pooling@_global_
  - _self_

hidden: []
