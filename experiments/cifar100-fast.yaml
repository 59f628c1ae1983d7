# The `fast` preset and the closed-form methods on CIFAR-100, without System 2. One extraction serves them all.
experiment: cifar100-fast
data.name: cifar100
stream.tasks: 10
backbone.name: google/vit-base-patch16-224
system2.model: none
grid:
  method.name: [icl, icl-plus, simplecil]
  method.buffer: [200, 500]
  seed: [0, 1, 2]
