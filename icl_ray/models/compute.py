"""Mixed precision and data parallelism, written once for every method.

With several workers, each holds the whole state and sees the whole global batch; only the calls that go through
`accelerate` are split by rows and gathered again. So there is one logical buffer, and any loss sees the global batch.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from icl_ray.models.cpu import PlainAttention

T = TypeVar("T")


@dataclass(frozen=True)
class _Context:
    bf16: bool = False
    workers: int = 1
    calls: Iterator[int] = field(default_factory=count)


_PLAIN = _Context()
_context = ContextVar("compute", default=_PLAIN)


@contextmanager
def computing(bf16: bool = False, workers: int = 1) -> Iterator[None]:
    token = _context.set(_Context(bf16, workers))
    try:
        yield
    finally:
        _context.reset(token)


def precision() -> str:
    """That of the networks that a method runs itself."""
    return "bf16" if _context.get().bf16 else "fp32"


def is_leader() -> bool:
    """Whether this is the worker that writes the run's files."""
    return _context.get().workers == 1 or dist.get_rank() == 0


def barrier() -> None:
    if _context.get().workers > 1:
        dist.barrier()


def reseed(*parts: int) -> None:
    """Start a stretch of random numbers that does not depend on what ran before, so that a resumed run repeats it."""
    seed = hash(parts) % 2**63
    torch.manual_seed(seed)
    _context.set(_Context(_context.get().bf16, _context.get().workers, count(seed)))


def accelerate(network: Callable[..., T], *inputs: Tensor) -> T:
    """Call a network in the run's precision, split over its workers. Float results come back as float32.

    Inputs and results (a tensor, or a tuple, list or dict of them) have one row an image.
    """
    context, rows = _context.get(), len(inputs[0])
    attention = PlainAttention() if context.bf16 and inputs[0].is_cpu else nullcontext()
    with computing(), torch.autocast(inputs[0].device.type, torch.bfloat16, enabled=context.bf16), attention:
        if context.workers == 1 or rows < 2 * context.workers:
            return tree_map_only(Tensor, _widen, network(*inputs))
        rank = dist.get_rank()
        start, stop = (rows * index // context.workers for index in (rank, rank + 1))
        with torch.random.fork_rng([inputs[0].device] if inputs[0].is_cuda else []):  # keeps shared draws in step
            torch.manual_seed(hash((next(context.calls), rank)) % 2**63)
            part = network(*(tensor[start:stop] for tensor in inputs))
    return tree_map_only(Tensor, lambda tensor: _Gather.apply(_widen(tensor), start, rows), part)


def average_over_workers(tensors: Iterable[Tensor]) -> None:
    """In place."""
    if (workers := _context.get().workers) > 1 and (tensors := list(tensors)):
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / workers
        dist.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))


def backward(loss: Tensor, parameters: Iterable[Tensor]) -> None:
    """Set the gradients of those parameters, averaged over the workers."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in trained:
        parameter.grad = None
    loss.backward(inputs=trained)
    average_over_workers(parameter.grad for parameter in trained if parameter.grad is not None)


def update(
    loss: Tensor, optimizer: torch.optim.Optimizer, only: Iterable[Tensor] | None = None, clip: float | None = None
) -> Tensor:
    """One optimiser step, on all its parameters or `only` some, with the gradient's norm at most `clip`."""
    parameters = [p for group in optimizer.param_groups for p in group["params"]] if only is None else list(only)
    backward(loss, parameters)
    if clip:
        nn.utils.clip_grad_norm_(parameters, clip)
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, start: int, rows: int) -> Tensor:
        ctx.mine = slice(start, start + len(part))
        whole = part.new_zeros(rows, *part.shape[1:])
        whole[ctx.mine] = part
        dist.all_reduce(whole)
        return whole

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        # Gradients are averaged later, and the parts must add up.
        return gradient[ctx.mine] * dist.get_world_size(), None, None
