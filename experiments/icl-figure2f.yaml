# ICL, figure 2 (f): the number of candidates K. A sweep, with one training for each dataset.
# System 2 is SmolVLM-256M here; the paper's are 7B to 13B models. Name yours with system2.model.
experiment: icl-figure2f
protocol: icl-paper
method.preset: paper
grid:
  dataset:
    - {data.name: cifar100, method.buffer: 500}
    - {data.name: imagenet-r, method.buffer: 600, method.class_dim: 896, method.task_dim: 128}
  system2.k: [2, 3, 4, 5]
