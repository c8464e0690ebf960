defaults: [audiovisual, _self_]
_target_: mylab.NormalizedNetwork
eps: 1.0e-5
