# @package _global_
# Bain et al. (2021), video of each track: 40 frames of 128 px over 2.5 s.
defaults:
  - shared/bain
  - override /model: visual
  - _self_
