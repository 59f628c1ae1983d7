# SSRE's table, CIFAR-100 in 5, 10 and 20 phases. MUC and SDC are published numbers only.
experiment: ssre-cifar100
protocol: no-exemplars
data.name: cifar100
backbone.name: cifar-resnet18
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
  stream:
    - {first_task: 50, tasks: 6}
    - {first_task: 50, tasks: 11}
    - {first_task: 40, tasks: 21}
