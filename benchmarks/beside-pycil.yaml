# Our side of the comparison with PyCIL. Where its versions of the methods depart from the papers, these follow it.
experiment: beside-pycil
data: {name: cifar100, classes: 15, train_per_class: 80, test_per_class: 50}
stream.tasks: 3
backbone.name: cifar-resnet32
resources.cpu: 1
method: {epochs: 6, batch_size: 32, buffer: 150, memory: total, augment: [crop, flip, brightness]}
grid:
  method:
    - {name: icarl, loss: softmax, lr: 0.02, weight_decay: 2e-4, drops: [0.67], drop_factor: 0.1}
    - {name: wa, clamp: false, lr: 0.02, weight_decay: 2e-4, drops: [0.67]}
    - {name: podnet, spatial: 5, finetune_epochs: 2}
  seed: [0, 1, 2]
