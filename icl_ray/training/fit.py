"""Epochs of gradient steps, for every method and every phase of a task."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import ceil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from icl_ray.data.examples import Batch, Examples
from icl_ray.methods.base import Method
from icl_ray.models.compute import average_over_workers, barrier, is_leader, reseed
from icl_ray.progress import STEPS, Progress
from icl_ray.training import checkpoints

SAVE_SECONDS = 60.0


class Fitter:
    """The `fit` of one task.

    A resumed task runs its `learn` again from the top. Each call here then skips the epochs that its own checkpoint
    covers, so whatever the method does between calls sees the state that it saw the first time.
    """

    def __init__(self, method: Method[Any], seed: int, folder: Path, progress: Progress) -> None:
        self.method, self.seed, self.folder, self.progress = method, seed, folder, progress
        self.calls = 0

    def __call__(
        self,
        examples: Examples,
        step: Callable[[Batch], Tensor],
        *optimizers: torch.optim.Optimizer,
        epochs: int,
        batch_size: int,
        schedule: Callable[[int], float] | None = None,
        after_epoch: Callable[[int], None] | None = None,
    ) -> None:
        method = self.method
        self.calls += 1
        path = self.folder / f"epochs-{method.task}-{self.calls}.safetensors"
        kept = list(dict.fromkeys([*optimizers, *checkpoints.own_optimizers(method)]))
        rates = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
        if note := checkpoints.read_note(path):
            checkpoints.load(path, method, kept)
            groups = [group for optimizer in optimizers for group in optimizer.param_groups]
            rates = [(group, rate) for group, (_, rate) in zip(groups, rates, strict=True)]
        barrier()
        steps, saved = ceil(len(examples) / batch_size), time.monotonic()
        for epoch in range(note["epochs"] if note else 0, epochs):
            reseed(self.seed, method.task, self.calls, epoch)
            for group, rate in rates:
                group["lr"] = rate * (schedule(epoch) if schedule else 1)
            method.train()
            total = torch.zeros((), device=method.setup.device)
            for done, batch in enumerate(self._batches(examples, batch_size), 1):
                total += step(batch).detach()
                if (done % 200 == 0 or done == steps) and not total.isfinite():
                    raise FloatingPointError(f"the loss is not finite in task {method.task + 1}, epoch {epoch + 1}")
                self.progress(STEPS, epoch * steps + done, epochs * steps)
            method.eval()
            average_over_workers(_running_statistics(method))
            if after_epoch:
                after_epoch(epoch)
            if is_leader() and (time.monotonic() - saved > SAVE_SECONDS or (epoch + 1 == epochs and path.exists())):
                checkpoints.save(path, method, {"epochs": epoch + 1}, kept)
                saved = time.monotonic()
        for group, rate in rates:
            group["lr"] = rate
        reseed(self.seed, method.task, self.calls)

    def _batches(self, examples: Examples, size: int) -> Iterator[Batch]:
        parts: Sequence[Tensor] = torch.randperm(len(examples)).split(size) if len(examples) else []
        if self.method.setup.device.type == "cpu" or not parts:
            yield from map(examples.take, parts)
            return
        with ThreadPoolExecutor(1) as reader:  # the next batch is read while the device works
            coming = reader.submit(examples.take, parts[0])
            for part in parts[1:]:
                batch, coming = coming.result(), reader.submit(examples.take, part)
                yield batch
            yield coming.result()


def _running_statistics(method: nn.Module) -> Iterator[Tensor]:
    return (tensor for name, tensor in method.named_buffers() if name.endswith(("running_mean", "running_var")))
