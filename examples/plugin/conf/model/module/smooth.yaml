defaults: [audiovisual, _self_]
_target_: mylab.SmoothModule
smoothness_weight: 0.1
