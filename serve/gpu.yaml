# One GPU: the pool takes a quarter of it, and gives that back after ten idle minutes.
system2:
  model: HuggingFaceTB/SmolVLM-500M-Instruct
  device: cuda
pool:
  gpu: 0.25
  batch_size: 32
  min_replicas: 0
