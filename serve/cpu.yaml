# A laptop: one replica that shares the cores with training.
system2:
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  device: cpu
pool:
  cpu: 0
  batch_size: 8
