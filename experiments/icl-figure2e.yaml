# ICL, figure 2 (e): the concentration κ. A sweep.
experiment: icl-figure2e
protocol: icl-paper
method.preset: paper
system2.model: none
grid:
  dataset:
    - {data.name: cifar100, method.buffer: 500}
    - {data.name: imagenet-r, method.buffer: 600, method.class_dim: 896, method.task_dim: 128}
  method.kappa: [0.5, 1, 1.5, 2]
