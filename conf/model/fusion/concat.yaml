# Bain et al. (2021): the head takes both embeddings.
_target_: chimpbench.networks.ConcatFusion
_partial_: true
