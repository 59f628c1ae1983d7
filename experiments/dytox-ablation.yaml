# DyTox's cumulative ablation: CIFAR-100 in 50 steps.
experiment: dytox-ablation
protocol: from-scratch
data.name: cifar100
stream.tasks: 50
method.name: dytox
grid:
  method:
    - {distillation: false, finetune_epochs: 0, token_expansion: false, divergence: 0, independent_heads: false}
    - {finetune_epochs: 0, token_expansion: false, divergence: 0, independent_heads: false}
    - {token_expansion: false, divergence: 0, independent_heads: false}
    - {divergence: 0, independent_heads: false}
    - {independent_heads: false}
    - {independent_heads: true}
