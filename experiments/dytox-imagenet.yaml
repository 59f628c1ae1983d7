# DyTox's table: ImageNet-100 and ImageNet-1000 in 10 steps. RPSNet and Simple-DER are published numbers only.
# Give your copy of ImageNet as data.path=...
experiment: dytox-imagenet
protocol: from-scratch
backbone: {name: timm/resnet18.a1_in1k, pretrained: false}
method.augment: [resized-crop, flip]
grid:
  learner:
    - {method: {name: joint, epochs: 100, batch_size: 256, momentum: 0.9, weight_decay: 1e-4, drops: [0.3, 0.6, 0.8, 0.9]}}
    - {method.name: eeil}
    - {method.name: icarl}
    - {method: {name: bic, epochs: 100, batch_size: 256, weight_decay: 1e-4, drops: [0.3, 0.6, 0.8, 0.9]}}
    - {method: {name: wa, epochs: 100, batch_size: 256, weight_decay: 1e-4, drops: [0.3, 0.6, 0.8, 0.9]}}
    - {method: {name: der, epochs: 220, batch_size: 256, warmup: 0.091, drops: [0.273, 0.545, 0.727, 0.818], temperature: 1}}
    - {method.name: dytox, backbone: {name: own, size: 224}, method.augment: [resized-crop, flip, randaugment]}
  dataset:
    - {data.name: imagenet-100, method.buffer: 2000}
    - {data.name: imagenet-1000, method.buffer: 20000}
