# @package _global_
# Bain et al. (2021), late fusion: both embeddings go straight to the output layer.
defaults:
  - shared/bain
  - override /model: audiovisual
  - _self_

model:
  head: {hidden: []}
