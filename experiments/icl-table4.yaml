# ICL, table 4: System 2 alone, offered every class. System 1 plays no part, so it is the cheapest one.
# System 2 is SmolVLM-256M here; the paper's are 7B to 13B models. Name yours with system2.model.
experiment: icl-table4
method.name: simplecil
backbone.name: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
stream.tasks: 1
system2:
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  rule: alone
grid:
  data.name: [cifar10, cifar100, imagenet-r]
