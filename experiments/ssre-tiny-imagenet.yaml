# SSRE's table, Tiny-ImageNet. MUC and SDC are published numbers only.
# Give your copy of tiny-imagenet-200 as data.path=...
experiment: ssre-tiny-imagenet
protocol: no-exemplars
data.name: tiny-imagenet
backbone: {name: cifar-resnet18, size: 64}
stream.first_task: 100
method.buffer: 4000
grid:
  learner:
    - {method.name: icarl, method.rule: head}
    - {method.name: icarl}
    - {method.name: eeil}
    - {method.name: lucir}
    - {method.name: ewc, method.epochs: 100}
    - {method.name: lwf-mc}
    - {method.name: pass}
    - {method.name: ssre}
  stream.tasks: [6, 11, 21]
