# ICL, table 1: every method on three datasets.
# System 2 is SmolVLM-256M here; the paper's are 7B to 13B models. Name yours with system2.model.
experiment: icl-table1
protocol: icl-paper
grid:
  learner:
    - {method.name: joint, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: finetune, backbone: {name: timm/resnet18.a1_in1k, pretrained: false}}
    - {method.name: joint, backbone.name: google/vit-base-patch16-224, method.optimizer: adam, method.lr: 1e-4}
    - {method.name: finetune, backbone.name: google/vit-base-patch16-224, method.optimizer: adam, method.lr: 1e-4}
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
  dataset:
    - {data.name: cifar10, stream.tasks: 5, method.class_dim: 896, method.task_dim: 128}
    - {data.name: cifar100, stream.tasks: 10}
    - {data.name: imagenet-r, stream.tasks: 10, method.class_dim: 896, method.task_dim: 128}
  method.buffer: [0, 200, 500, 600]
  seed: [0, 1, 2]
exclude:
  - {data.name: imagenet-r, method.buffer: 500}
  - {data.name: cifar10, method.buffer: 600}
  - {data.name: cifar100, method.buffer: 600}
  - {method.name: er, method.buffer: 0}
  - {method.name: agem, method.buffer: 0}
  - {method.name: icarl, method.buffer: 0}
  - {method.name: scommer, method.buffer: 0}
  - {method.name: dualnet, method.buffer: 0}
  - {method.name: bimeco, method.buffer: 0}
  - {method.name: cvt, method.buffer: 0}
  - {method.name: icl, method.buffer: 0}
