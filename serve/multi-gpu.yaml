# Several GPUs: each replica spans two, and up to four replicas run while questions queue.
system2:
  model: llava-hf/llava-1.5-13b-hf
  device: cuda
pool:
  gpu: 2
  cpu: 4
  batch_size: 16
  min_replicas: 1
  max_replicas: 4
