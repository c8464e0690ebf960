# Lin et al. (2017): reduces the weight of targets that are already classified well.
_target_: chimpbench.losses.FocalLoss
gamma: 2.0
alpha: null  # the weight of positives, from 0 to 1; by default both have weight 1
