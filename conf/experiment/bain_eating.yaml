# @package _global_
# Bain et al. (2021), passing food to the mouth: the visual recipe, which they measure by test/accuracy.
defaults:
  - shared/bain
  - override /model: visual
  - _self_

data:
  classes: [eating]
