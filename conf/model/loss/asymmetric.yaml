# Ridnik et al. (2021): focuses on negatives more than on positives, and ignores the easiest negatives.
_target_: chimpbench.losses.AsymmetricLoss
gamma_positive: 0.0
gamma_negative: 4.0
probability_margin: 0.05
