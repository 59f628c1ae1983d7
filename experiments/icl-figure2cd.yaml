# ICL, figure 2 (c, d): λ against δ. A sweep, so the heat maps show validation accuracy.
experiment: icl-figure2cd
protocol: icl-paper
method.preset: paper
system2.model: none
grid:
  dataset:
    - {data.name: cifar100, method.buffer: 500}
    - {data.name: imagenet-r, method.buffer: 600, method.class_dim: 896, method.task_dim: 128}
  method.lambda: [0, 0.001, 0.01, 0.1]
  method.delta: [0.001, 0.01, 0.1, 1]
