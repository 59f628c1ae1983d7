# CwD's table, ImageNet-100 and ImageNet-1000.
# Give your copy of ImageNet as data.path=...
experiment: cwd-imagenet
protocol: large-first-task
backbone: {name: timm/resnet18.a1_in1k, pretrained: false}
method.augment: [resized-crop, flip]
method:
  epochs: 90
  drops: [0.333, 0.667]
  first_lr: 0.2
  weight_decay: 1e-4
  lambda: 10
  spatial: 8
  flat: 10
grid:
  learner:
    - {method: {name: lwf, batch_size: 128, lr: 0.1, momentum: 0.9}}
    - {method.name: icarl, method.loss: softmax, method.lr: 0.1}
    - {method.name: bic}
    - {method.name: lucir}
    - {method.name: lucir, method.cwd: 0.75}
    - {method.name: podnet}
    - {method.name: podnet, method.cwd: 0.75}
    - {method.name: aanet}
    - {method.name: aanet, method.cwd: 0.75}
  split:
    - {data.name: imagenet-100-1993, stream.tasks: 6}
    - {data.name: imagenet-100-1993, stream.tasks: 11}
    - {data.name: imagenet-100-1993, stream.tasks: 26}
    - {data.name: imagenet-1000, stream.first_task: 100, stream.tasks: 10, method.buffer: 20000}
    - {data.name: imagenet-1000, stream.first_task: 100, stream.tasks: 19, method.buffer: 20000}
  seed: [0, 1, 2]
