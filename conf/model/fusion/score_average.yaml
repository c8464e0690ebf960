# Each modality has a head, and their scores are averaged.
_target_: chimpbench.networks.ScoreAverageFusion
_partial_: true
