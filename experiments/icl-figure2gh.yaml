# ICL, figure 2 (g, h): queries and value memory with and without EM.
experiment: icl-figure2gh
protocol: icl-paper
method.preset: paper
system2.model: none
data.name: cifar10
method.class_dim: 896
method.task_dim: 128
grid:
  method.em: [true, false]
