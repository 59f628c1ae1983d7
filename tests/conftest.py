import json
import os
from pathlib import Path

import pytest
import torch
from helpers import COLOURS, write_pictures
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """One home for the session, one thread so that results are exact, and none of the user's servers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "OPENAI_API_KEY"):
            patch.delenv(name, raising=False)
        patch.setenv("ICL_RAY_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        torch.set_num_threads(1)
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home."""
    monkeypatch.setenv("ICL_RAY_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("data") / "colours", COLOURS, train=24, test=8)


@pytest.fixture(scope="session")
def toy_vit(tmp_path_factory):
    """A saved timm ViT with random weights: 16 pixels, five blocks."""
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("toy-vit")
    shape = {"img_size": 16, "patch_size": 8, "embed_dim": 24, "depth": 5, "num_heads": 2}
    save_file(
        timm.create_model("vit_tiny_patch16_224", num_classes=0, weight_init="jax", **shape).state_dict(),
        folder / "model.safetensors",
    )
    inputs = {
        "input_size": [3, 16, 16],
        "interpolation": "bilinear",
        "mean": [0.5] * 3,
        "std": [0.5] * 3,
        "num_classes": 0,
    }
    config = {"architecture": "vit_tiny_patch16_224", "model_args": shape, "pretrained_cfg": inputs}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture(scope="session")
def base(pictures, toy_vit):
    """Settings of a run that takes a fraction of a second."""
    return {
        "data.path": str(pictures),
        "stream.tasks": 3,
        "backbone.name": toy_vit,
        "system2.model": "none",
        "precision": "fp32",
        "device": "cpu",
        "resources.cpu": 1,
    }


@pytest.fixture(scope="session")
def small_icl(base):
    sizes = {"hidden": 32, "attention": 16, "class_dim": 24, "task_dim": 8, "buffer": 18, "lr": 3e-3, "batch_size": 8}
    return base | {f"method.{key}": value for key, value in sizes.items()} | {"method.name": "icl"}
