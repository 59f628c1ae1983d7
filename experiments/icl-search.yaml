# An Optuna search over the `fast` preset. Run it with `icl-ray sweep`.
experiment: icl-search
data.name: cifar100
system2.model: none
space:
  method.kappa: {log: [4, 64]}
  method.lambda: {log: [1e-3, 0.3]}
  method.delta: {uniform: [0, 1]}
  method.replay_batch: {int: [10, 100]}
  method.negatives: [classes, images]
sweep:
  trials: 40
  seeds: [0, 1]
  early_stopping: true
