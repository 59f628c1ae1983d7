# CwD's ablation: the size of the first task, with 10 or 5 classes a step.
# Give your copy of ImageNet as data.path=...
experiment: cwd-first-task
protocol: large-first-task
data.name: imagenet-100-1993
backbone: {name: timm/resnet18.a1_in1k, pretrained: false}
method.augment: [resized-crop, flip]
method:
  epochs: 90
  drops: [0.333, 0.667]
  first_lr: 0.2
  weight_decay: 1e-4
  lambda: 10
  name: lucir
grid:
  method.cwd: [0, 0.75]
  stream:
    - {first_task: 10, tasks: 10}
    - {first_task: 20, tasks: 9}
    - {first_task: 30, tasks: 8}
    - {first_task: 40, tasks: 7}
    - {first_task: 50, tasks: 6}
    - {first_task: 10, tasks: 19}
    - {first_task: 20, tasks: 17}
    - {first_task: 30, tasks: 15}
    - {first_task: 40, tasks: 13}
    - {first_task: 50, tasks: 11}
  seed: [0, 1, 2]
