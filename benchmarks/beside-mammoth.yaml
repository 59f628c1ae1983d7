# Our side of the comparison with Mammoth. Its settings were made equal to these.
experiment: beside-mammoth
data.name: cifar10
stream.tasks: 5
resources.cpu: 1
method.batch_size: 10
grid:
  learner:
    - {<<: &resnet {backbone.name: reduced-resnet18, data.train_per_class: 200, data.test_per_class: 100,
                    method.epochs: 1, method.lr: 0.03, method.buffer: 200, method.replay_batch: 10},
       method.name: er}
    - {<<: *resnet, method.name: derpp}
    - {<<: *resnet, method.name: agem}
    - {<<: *resnet, method.name: icarl, method.lr: 0.1, method.momentum: 0}
    - {<<: &vit {backbone.name: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k, data.train_per_class: 20,
                 data.test_per_class: 20, method.epochs: 2, method.lr: 0.005, method.augment: [crop, flip]},
       method.name: l2p, method.train_voting: false}
    - {<<: *vit, method.name: dualprompt}
  seed: [0, 1, 2]
