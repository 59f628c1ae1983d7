# The CVPR 2022 methods under their three protocols, on a subset of CIFAR-100. Two cores can finish it.
experiment: small-class-incremental
data: {name: cifar100, classes: 20, train_per_class: 100, test_per_class: 50}
stream: {tasks: 3, first_task: 10}
backbone.name: tiny-resnet
protocol: large-first-task
method: {epochs: 10, batch_size: 32, buffer: 200, finetune_epochs: 4, lr: 0.05}
grid:
  learner:
    - &scratch
      protocol: from-scratch
      stream: {tasks: 4, first_task: 5}
      method: {name: finetune, lr: 0.01, momentum: 0.9, weight_decay: 5e-4, drops: [0.5, 0.75]}
    - {<<: *scratch, method: {name: icarl, lr: 0.5}}
    - {<<: *scratch, method: {name: icarl, lr: 0.5, rule: head}}
    - {<<: *scratch, method: {name: eeil}}
    - {<<: *scratch, method: {name: bic}}
    - {<<: *scratch, method: {name: wa}}
    - {<<: *scratch, method: {name: der, finetune_epochs: 10}}
    - {<<: *scratch, method: {name: dytox, width: 48, heads: 4, depth: 2, lr: 2e-3}, backbone.name: own}

    - {method: {name: finetune, lr: 0.01, momentum: 0.9, weight_decay: 5e-4, drops: [0.5, 0.75]}}
    - {method: {name: lucir}}
    - {method: {name: lucir, cwd: 0.5}}
    - {method: {name: podnet}}
    - {method: {name: podnet, cwd: 0.5}}
    - {method: {name: aanet}}
    - {method: {name: aanet, cwd: 0.5}}

    - {protocol: no-exemplars, method: {name: lwf-mc, lr: 0.5}}
    - {protocol: no-exemplars, method: {name: pass, lr: 1e-3}}
    - {protocol: no-exemplars, method: {name: ssre, lr: 2e-4}}
