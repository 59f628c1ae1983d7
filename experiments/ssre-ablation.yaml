# SSRE's two ablations on CIFAR-100: its components, and its side branch.
experiment: ssre-ablation
protocol: no-exemplars
data.name: cifar100
method.name: ssre
grid:
  method:
    - {expansion: false, distillation: false, selection: "off"}
    - {expansion: true, distillation: false, selection: "off"}
    - {expansion: false, distillation: true, selection: "off"}
    - {expansion: true, distillation: true, selection: "off"}
    - {adapter: 1x1}
    - {adapter: 1x1-bn}
    - {adapter: 3x3}
  stream:
    - {first_task: 50, tasks: 6}
    - {first_task: 50, tasks: 11}
    - {first_task: 40, tasks: 21}
