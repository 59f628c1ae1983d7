# CwD's table, CIFAR-100: 50 classes, then 10, 5 or 2 a step.
experiment: cwd-cifar100
protocol: large-first-task
data.name: cifar100
backbone.name: cifar-resnet18
grid:
  learner:
    - {method: {name: lwf, epochs: 160, batch_size: 128, lr: 0.1, momentum: 0.9, weight_decay: 5e-4, drops: [0.5, 0.75]}}
    - {method.name: icarl, method.loss: softmax, method.lr: 0.1}
    - {method.name: bic}
    - {method.name: lucir}
    - {method.name: lucir, method.cwd: 0.5}
    - {method.name: podnet}
    - {method.name: podnet, method.cwd: 0.5}
    - {method.name: aanet}
    - {method.name: aanet, method.cwd: 0.5}
  stream.tasks: [6, 11, 26]
  seed: [0, 1, 2]
