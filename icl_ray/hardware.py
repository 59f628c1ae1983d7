"""Choosing the device, the precision and the thread count."""

import os
import platform
from collections.abc import Callable
from typing import Any, Literal

import torch

from icl_ray.errors import UserError

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

Picker = Callable[[Device, Precision], tuple[str, str]]
"""Settles what was left to be chosen, for the machines that will do the work."""


def pick_here(device: Device, precision: Precision) -> tuple[str, str]:
    """A GPU if there is one; half precision where the hardware has instructions for it, fp32 elsewhere."""
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda, but PyTorch sees no GPU here")
    if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
        half = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        return "cuda", half if precision == "auto" else precision
    fastest = "bf16" if torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported() else "fp32"
    return "cpu", fastest if precision == "auto" else precision


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe(device: str) -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
        "torch": str(torch.__version__),
    }
