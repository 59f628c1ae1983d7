# ICL, table 2: ImageNet-R in 5, 10 and 20 tasks.
# System 2 is SmolVLM-256M here; the paper's are 7B to 13B models. Name yours with system2.model.
experiment: icl-table2
protocol: icl-paper
data.name: imagenet-r
method.class_dim: 896
method.task_dim: 128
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
  stream.tasks: [5, 10, 20]
  method.buffer: [0, 200, 600]
  seed: [0, 1, 2]
exclude:
  - {method.name: er, method.buffer: 0}
  - {method.name: agem, method.buffer: 0}
  - {method.name: icarl, method.buffer: 0}
  - {method.name: scommer, method.buffer: 0}
  - {method.name: dualnet, method.buffer: 0}
  - {method.name: bimeco, method.buffer: 0}
  - {method.name: cvt, method.buffer: 0}
  - {method.name: icl, method.buffer: 0}
