# Every baseline of the ICL paper, in one pass over a subset of CIFAR-10. Two cores can finish it.
experiment: small-baselines
data: {name: cifar10, train_per_class: 200, test_per_class: 100}
stream.tasks: 5
backbone.name: reduced-resnet18
method: {epochs: 1, batch_size: 10, replay_batch: 10, buffer: 200, lr: 0.03}
grid:
  learner:
    - {method.name: finetune}
    - {method.name: joint}
    - {method.name: ewc}
    - {method.name: lwf}
    - {method.name: si}
    - {method.name: agem}
    - {method.name: er}
    - {method.name: derpp}
    - {method.name: icarl, method.lr: 0.1, method.momentum: 0}
    - {method.name: cvt, backbone.name: own, method.width: 32}
    # With 200 steps, the published rates would leave the long-term network at its random start.
    - {method.name: scommer, method.update_rate: 1, method.decay: 0.9}
    - {method.name: dualnet}
    - {method.name: bimeco, method.lr: 1e-3}
    - &vit
      backbone: {name: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k, size: 112}
      data: {train_per_class: 100, test_per_class: 50}
      method: {name: finetune, optimizer: adam, lr: 3e-5}
    - {<<: *vit, method: {name: joint, optimizer: adam, lr: 3e-5}}
    - {<<: *vit, method: {name: er, optimizer: adam, lr: 3e-5}}
    - {<<: *vit, method: {name: er, optimizer: adam, lr: 5e-3}, backbone.frozen: true}
    - {<<: *vit, method: {name: l2p, lr: 5e-3, buffer: 0}}
    - {<<: *vit, method: {name: l2p, lr: 5e-3}}
    - {<<: *vit, method: {name: dualprompt, lr: 5e-3, buffer: 0}}
    - {<<: *vit, method: {name: dualprompt, lr: 5e-3}}
    - {<<: *vit, method: {name: simplecil}}
    - {<<: *vit, method: {name: ranpac, random_features: 2000}}
    - {<<: *vit, method: {name: fecam}}
