# SSRE's table, ImageNet-Subset in 10 phases. MUC and SDC are published numbers only.
# Give your copy of ImageNet as data.path=...
experiment: ssre-imagenet
protocol: no-exemplars
data.name: imagenet-100-1993
stream.tasks: 11
backbone: {name: timm/resnet18.a1_in1k, pretrained: false}
method.augment: [resized-crop, flip]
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
