"""Finding pretrained weights, and naming exactly which ones they are."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from icl_ray.errors import UserError
from icl_ray.files import fingerprint

PAPER_VIT = "google/vit-base-patch16-224"
VIT_21K = "timm/vit_base_patch16_224.augreg_in21k"
SMALL_VIT = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
SMALL_MLLM = "HuggingFaceTB/SmolVLM-256M-Instruct"

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Weights:
    folder: Path
    revision: str
    """The hub's commit, or a hash of a local folder's files."""


def find_weights(name: str, revision: str | None = None) -> Weights:
    """A local folder, or a hub model. The hub is asked only if the model is not in its cache."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / "config.json").is_file():
            raise UserError(f"{folder} is not a saved model: it has no config.json")
        files = sorted(path for path in folder.iterdir() if path.is_file())
        return Weights(folder.resolve(), fingerprint([_file_hash(path, path.stat().st_ctime_ns) for path in files]))
    folder = _snapshot(name, revision)
    return Weights(folder, folder.name)


def absolute(name: str) -> str:
    """A model's name, or its folder as every process can find it."""
    return str(folder.resolve()) if (folder := Path(name).expanduser()).is_dir() else name


def quiet_transformers() -> None:
    """Loading reports list unused heads, which is expected here."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


@cache
def _file_hash(path: Path, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _snapshot(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    failure: Exception | str = "it has no PyTorch weights"
    for offline in (True, False):
        for weights in _WEIGHTS:
            try:
                found = snapshot_download(
                    name,
                    revision=revision,
                    local_files_only=offline,
                    allow_patterns=[weights, "*.json", "*.txt", "*.model", "*.jinja"],
                    ignore_patterns=["*/*"],
                )
            except Exception as error:  # the hub raises a dozen unrelated types for "not there"
                failure = str(error).strip().splitlines()[0]
                if offline:
                    continue
                break
            if any(Path(str(found)).glob(weights)):
                return Path(str(found))
    raise UserError(f"cannot get the model {name!r}: it is not a folder, and the hub says: {failure}")
