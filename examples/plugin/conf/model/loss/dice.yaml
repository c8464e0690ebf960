_target_: mylab.DiceLoss
smoothing: 1.0
