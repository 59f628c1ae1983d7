# ICL, figure 2 (a, b): forgetting curves on ImageNet-R. These runs are also part of table 2, and are not trained twice.
experiment: icl-figure2ab
protocol: icl-paper
data.name: imagenet-r
method.class_dim: 896
method.task_dim: 128
stream.tasks: 10
method.buffer: 600
grid:
  learner:
    - {method.name: ewc, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: lwf, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: si, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: er, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: agem, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: icarl, method.lr: 0.1, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: scommer, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: dualnet, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: bimeco, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: cvt}
    - {method.name: l2p, method.lr: 0.00117}  # 0.03 × batch size / 256
    - {method.name: dualprompt, method.lr: 0.00117}
    - {method.name: icl, method.preset: paper, system2.model: none}
    - {method.name: icl, method.preset: paper}
  seed: [0, 1, 2]
