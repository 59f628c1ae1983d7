"""Backbones from timm or transformers, behind one interface, with the preprocessing that their weights expect."""

from math import isqrt
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from PIL import Image
from pydantic import AfterValidator, Field
from torch import Tensor, nn

from icl_ray.data.transforms import Preprocessing, unit_range
from icl_ray.errors import UserError, cause
from icl_ray.files import fingerprint, home, read_json, write_json
from icl_ray.models.compute import accelerate
from icl_ray.models.resnets import SMALL_NETWORKS
from icl_ray.models.weights import PAPER_VIT, absolute, find_weights, quiet_transformers
from icl_ray.settings import Settings

Pooling = Literal["cls", "mean", "2x2", "4x4", "all"]

OWN = "own"
"""The backbone name of a method that builds its whole network itself."""

_SMALL_IMAGES = Preprocessing(
    size=32,
    resize=32,
    squash=False,
    interpolation="bilinear",
    mean=(0.5071, 0.4867, 0.4408),
    std=(0.2675, 0.2565, 0.2761),
)


class BackboneSettings(Settings):
    name: Annotated[str, AfterValidator(absolute)] = PAPER_VIT
    """A Hugging Face or timm identifier, a saved model's folder, or a small network such as `cifar-resnet18`."""
    revision: str | None = None
    """A hub commit or branch. By default the one in your cache, or else the newest."""
    frozen: bool = True
    """Keep the weights fixed, and so read features from the store."""
    pretrained: bool = True
    """Start from the published weights. Small networks have none."""
    pooling: Pooling = "mean"
    """The stored tokens: the class token alone, or followed by the patch mean, a pooled grid or all patches."""
    size: Annotated[int, Field(ge=8, le=2048)] | None = None
    """The input's side in pixels. By default that of the weights."""


class BackboneSpec(Settings):
    """Everything about a backbone that is known without loading it."""

    name: str
    library: Literal["timm", "transformers", "small"]
    revision: str | None
    pretrained: bool
    preprocessing: Preprocessing
    architecture: str = ""
    """The name of the library's class."""
    width: int = 0
    patches: int = 0
    parameters: int = 0

    def identity(self) -> dict[str, Any]:
        """What decides its outputs. The revision stands for the weights, wherever they lie."""
        content = self.model_dump(mode="json", include={"revision", "pretrained", "preprocessing"})
        return content if self.revision else content | {"name": self.name}

    def tokens(self, pooling: Pooling) -> int:
        return 1 + {"cls": 0, "mean": 1, "2x2": 4, "4x4": 16, "all": self.patches}[pooling]


class Normalize(nn.Module):
    """From uint8 pixels, or floats in [0, 1], to a network's input."""

    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(preprocessing.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std).view(-1, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return ((unit_range(pixels) - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


class Backbone(nn.Module):
    """Pixels to one feature vector an image. `network` is the library's own model."""

    def __init__(self, spec: BackboneSpec, frozen: bool = False) -> None:
        super().__init__()
        self.spec, self.frozen, self.width = spec, frozen, spec.width
        self.normalize = Normalize(spec.preprocessing)
        self.network: Any = _network(spec).to(memory_format=torch.channels_last)
        if frozen:
            for parameter in self.requires_grad_(False).parameters():
                parameter.published = spec.pretrained  # type: ignore[attr-defined]  # left out of checkpoints
        self.train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(self, pixels: Tensor) -> Tensor:
        return accelerate(lambda part: self.tokens(part, "cls")[:, 0], pixels)

    def output(self, pixels: Tensor) -> Tensor:
        """The library's last hidden state: tokens, or a feature map."""
        x = self.normalize(pixels).to(next(self.network.parameters()).dtype)
        if self.spec.library != "transformers":
            return self.network.forward_features(x)
        native = getattr(self.network.config, "image_size", x.shape[-1]) == x.shape[-1]
        return self.network(pixel_values=x, **({} if native else {"interpolate_pos_encoding": True}))[0]

    def tokens(self, pixels: Tensor, pooling: Pooling) -> Tensor:
        """(N, T, D). The first token is the class token, or the patch mean of a network that has none."""
        out = self.output(pixels)
        if out.ndim == 4:
            out = (out if getattr(self.network, "output_fmt", "") == "NHWC" else out.movedim(1, -1)).flatten(1, 2)
        side = isqrt(out.shape[1])
        patches = out[:, -side * side :].float()
        first = out[:, :1].float() if out.shape[1] > side * side else patches.mean(1, keepdim=True)
        if pooling == "cls":
            return first
        if pooling == "mean":
            patches = patches.mean(1, keepdim=True)
        elif pooling != "all":
            grid = patches.mT.unflatten(2, (side, side))
            patches = nn.functional.adaptive_avg_pool2d(grid, int(pooling[0])).flatten(2).mT
        return torch.cat([first, patches], 1)


class StoredBackbone(nn.Module):
    """Stands in for a frozen backbone whose tokens come from the feature store."""

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.spec, self.width = spec, spec.width

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


def describe_backbone(settings: BackboneSettings) -> BackboneSpec:
    """Fetch the weights and try them on one blank image. The outcome is kept, so later runs load nothing."""
    name, revision, small = settings.name, None, settings.name in (*SMALL_NETWORKS, OWN)
    if not small:
        name = _full_name(name)
        weights = find_weights(name, settings.revision)
        revision = weights.revision
    path = home() / "backbones" / f"{fingerprint(name, revision, settings.pretrained, settings.size)}.json"
    if known := read_json(path):
        return BackboneSpec.model_validate(known)
    try:
        library, preprocessing = ("small", _SMALL_IMAGES) if small else _preprocessing(weights.folder)
        spec = BackboneSpec.model_validate(
            {
                "name": name,
                "library": library,
                "revision": revision,
                "pretrained": settings.pretrained and not small,
                "preprocessing": preprocessing.at(settings.size or preprocessing.size),
            }
        )
        if name != OWN:
            with torch.no_grad(), torch.random.fork_rng([]):
                backbone = Backbone(spec, frozen=True)
                _, tokens, width = backbone.tokens(spec.preprocessing(Image.new("RGB", (8, 8)))[None], "all").shape
            parameters = sum(parameter.numel() for parameter in backbone.parameters())
            found = {"width": width, "patches": tokens - 1, "parameters": parameters}
            spec = spec.model_copy(update=found | {"architecture": type(backbone.network).__name__})
    except (OSError, ValueError, TypeError, RuntimeError, AttributeError, AssertionError) as error:
        raise UserError(f"backbone.name={name} cannot be used as an image backbone ({cause(error)})") from error
    write_json(path, spec.model_dump(mode="json"))
    return spec


def _full_name(name: str) -> str:
    """timm's short names, such as `resnet18`, as tagged hub identifiers."""
    if "/" in name or "\\" in name:
        return name
    import timm

    config = timm.models.get_pretrained_cfg(name) if name in timm.list_pretrained() + timm.list_models() else None
    return config.hf_hub_id if config and config.hf_hub_id else name


def _preprocessing(folder: Path) -> tuple[str, Preprocessing]:
    if config := read_json(folder / "config.json").get("pretrained_cfg"):
        size = config["input_size"][-1]
        return "timm", Preprocessing(
            size=size,
            resize=int(size / config.get("crop_pct", 1)),
            squash=config.get("crop_mode") == "squash",
            **{key: config[key] for key in ("interpolation", "mean", "std")},
        )
    from transformers import AutoImageProcessor

    quiet_transformers()
    processor = AutoImageProcessor.from_pretrained(folder)
    shortest = processor.size.get("shortest_edge")
    size = resize = shortest or processor.size["height"]
    if getattr(processor, "do_center_crop", False):
        size = processor.crop_size["height"]
    elif shortest and shortest < 384:  # ConvNeXt-style processors give the crop's side and its share
        resize = int(size / getattr(processor, "crop_pct", 1))
    return "transformers", Preprocessing(
        size=size,
        resize=resize,
        squash=not shortest,
        interpolation=Image.Resampling(processor.resample).name.lower(),
        mean=processor.image_mean if processor.do_normalize else (0, 0, 0),
        std=processor.image_std if processor.do_normalize else (1, 1, 1),
    )


def _network(spec: BackboneSpec) -> Any:
    if spec.library == "small":
        if spec.name == OWN:
            raise UserError(f"this method needs a backbone, and backbone.name={OWN} gives it none")
        return SMALL_NETWORKS[spec.name]()
    weights = find_weights(spec.name, spec.revision)
    if weights.revision != spec.revision:
        raise UserError(f"the weights in {spec.name} have changed since this run was set up")
    if spec.library == "timm":
        import timm

        config = read_json(weights.folder / "config.json")["pretrained_cfg"]
        size = {"img_size": spec.preprocessing.size} if config.get("fixed_input_size") else {}
        return timm.create_model(f"local-dir:{weights.folder}", pretrained=spec.pretrained, num_classes=0, **size)
    from transformers import AutoConfig, AutoModel

    quiet_transformers()
    if spec.pretrained:
        model = AutoModel.from_pretrained(weights.folder, dtype=torch.float32)
    else:
        model = AutoModel.from_config(AutoConfig.from_pretrained(weights.folder), dtype=torch.float32)
    if model.config.model_type in ("vit", "deit"):
        model.pooler = None  # classification checkpoints have no weights for it
    return getattr(model, "vision_model", model)
