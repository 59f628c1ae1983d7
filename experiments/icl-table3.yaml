# ICL, table 3: System 1 against a ViT with plain replay, frozen and unfrozen.
experiment: icl-table3
protocol: icl-paper
backbone.name: google/vit-base-patch16-224
system2.model: none
grid:
  learner:
    - {method.name: er, method.optimizer: adam, method.lr: 1e-4, backbone.frozen: true}
    - {method.name: er, method.optimizer: adam, method.lr: 1e-4, backbone.frozen: false}
    - {method.name: icl, method.preset: paper}
  dataset:
    - {data.name: cifar10, stream.tasks: 5, method.class_dim: 896, method.task_dim: 128}
    - {data.name: cifar100, stream.tasks: 10}
    - {data.name: imagenet-r, stream.tasks: 10, method.class_dim: 896, method.task_dim: 128}
  method.buffer: [200, 500, 600]
  seed: [0, 1, 2]
exclude:
  - {data.name: imagenet-r, method.buffer: 500}
  - {data.name: cifar10, method.buffer: 600}
  - {data.name: cifar100, method.buffer: 600}
