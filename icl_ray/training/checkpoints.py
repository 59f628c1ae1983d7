"""A method's state as one safetensors file: tensors, and JSON for the rest. Nothing is pickled."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from icl_ray.errors import UserError
from icl_ray.files import atomic
from icl_ray.methods.base import Method, Snapshot

FORMAT = 1


def save(path: Path, method: Method[Any], note: dict[str, Any], optimizers: Sequence[Optimizer] = ()) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in _tensors(method)}
    for index, optimizer in enumerate(optimizers):
        for slot, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{slot}/{key}": value for key, value in state.items() if value is not None}
    numbers = {
        prefix + name: value
        for prefix, module in _modules(method)
        for name, value in vars(module).items()
        if not name.startswith("_") and _is_numbers(value)
    }
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    with atomic(path) as partial:
        save_file(copies, partial, {"format": str(FORMAT), "note": json.dumps(note), "numbers": json.dumps(numbers)})


def read_note(path: Path) -> dict[str, Any] | None:
    """What was saved beside the state, or None if the file is absent or damaged."""
    try:
        return json.loads(_metadata(path)["note"])
    except (FileNotFoundError, SafetensorError):
        return None


def load(path: Path, method: Method[Any], optimizers: Sequence[Optimizer] = ()) -> None:
    """Into a method that has grown as far as the saved one had."""
    tensors, device = load_file(path), method.setup.device
    if missing := {f"model/{name}" for name, _ in _tensors(method)} - tensors.keys():
        raise UserError(f"{path} does not fit the present code of the method: it lacks {min(missing)}")
    for name, value in json.loads(_metadata(path)["numbers"]).items():
        setattr(*_owner(method, name), value)
    states: list[dict[int, dict[str, Tensor]]] = [{} for _ in optimizers]
    for name, tensor in tensors.items():
        kind, *place = name.split("/")
        if kind == "model":
            _put(*_owner(method, place[0]), tensor.to(device, copy=True))
        elif int(place[0]) < len(optimizers):
            states[int(place[0])].setdefault(int(place[1]), {})[place[2]] = tensor
    for optimizer, state in zip(optimizers, states, strict=True):
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        for parameter, moments in optimizer.state.items():
            for key, moment in moments.items():
                if moment.shape == parameter.shape:  # fused kernels need the parameter's memory layout
                    moments[key] = torch.empty_like(parameter).copy_(moment)


def own_optimizers(method: Method[Any]) -> list[Optimizer]:
    """Those that the method keeps from task to task."""
    return [value for value in vars(method).values() if isinstance(value, Optimizer)]


def parameter_count(method: Method[Any]) -> int:
    return sum(p.numel() for _, module in _modules(method) for p in module.parameters(recurse=False))


def bytes_carried(method: Method[Any]) -> int:
    """All that passes from one task to the next, other than published weights that stay frozen."""
    moments = [value for o in own_optimizers(method) for state in o.state.values() for value in state.values()]
    return sum(tensor.nbytes for tensor in [*dict(_tensors(method)).values(), *moments] if tensor is not None)


def _metadata(path: Path) -> dict[str, str]:
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    if int(metadata["format"]) > FORMAT:
        raise UserError(f"{path} was written by a newer icl-ray (format {metadata['format']}); upgrade to open it")
    return metadata


def _modules(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    yield prefix, module
    for name, child in module.named_children():
        if not isinstance(child, Snapshot):
            yield from _modules(child, f"{prefix}{name}.")


def _tensors(method: Method[Any]) -> Iterator[tuple[str, Tensor]]:
    for prefix, module in _modules(method):
        for name, value in (module._parameters | module._buffers | vars(module)).items():
            kept = name not in module._non_persistent_buffers_set and not getattr(value, "published", False)
            if isinstance(value, Tensor) and kept:
                yield prefix + name, value


def _is_numbers(value: Any) -> bool:
    return all(map(_is_numbers, value)) if isinstance(value, list) else type(value) in (int, float)


def _owner(method: Method[Any], name: str) -> tuple[nn.Module, str]:
    path, _, leaf = name.rpartition(".")
    return method.get_submodule(path), leaf


def _put(module: nn.Module, name: str, tensor: Tensor) -> None:
    present = getattr(module, name, None)
    if isinstance(present, nn.Parameter):
        present.data.copy_(tensor)
    elif hasattr(module, name):
        setattr(module, name, tensor)
    else:
        module.register_buffer(name, tensor)
