"""The task loop, evaluation, metrics and checkpoints."""
