"""The narrow interface behind which every System 2 model sits."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from PIL import Image
from pydantic import AfterValidator, HttpUrl

from icl_ray.files import fingerprint, read_json
from icl_ray.hardware import Device, Picker, Precision
from icl_ray.models.weights import absolute, find_weights
from icl_ray.plugins import available, normal_name, resolve
from icl_ray.settings import Settings
from icl_ray.sources import source_hash

REMEMBERED_NAMES = 50_000
"""What a back end works out for a class name alone is kept for at most so many names."""

_BUILT_IN = {
    "mllm": "icl_ray.system2.backends.mllm:MultimodalLLM",
    "contrastive": "icl_ray.system2.backends.contrastive:ContrastiveScorer",
    "openai": "icl_ray.system2.backends.openai:OpenAIEndpoint",
}
_CONTRASTIVE = ("clip", "siglip", "siglip2", "metaclip_2")


def _model_name(name: str | None) -> str | None:
    return None if name is None or name.lower() in ("none", "null", "off", "false") else absolute(name)


def _endpoint(url: str) -> str:
    parsed = HttpUrl(url)
    if parsed.username or parsed.password or parsed.query:
        raise ValueError("the URL is recorded with the run, so put the key in OPENAI_API_KEY")
    return url.rstrip("/")


class ModelSettings(Settings):
    model: Annotated[str | None, AfterValidator(_model_name)] = None
    """A Hugging Face identifier, a saved model's folder, the name that an endpoint knows, or `none`."""
    backend: Annotated[str, AfterValidator(normal_name)] = "auto"
    """`mllm`, `contrastive`, `openai`, an entry point or `package.module:Class`. By default it follows the model."""
    url: Annotated[str, AfterValidator(_endpoint)] | None = None
    """An OpenAI-compatible endpoint, such as `http://localhost:8000/v1`. Its key is read from `OPENAI_API_KEY`."""
    revision: str | None = None
    """A hub commit or branch. For an endpoint, any label: change it when the served weights change."""
    device: Device = "auto"
    """Of the model."""
    precision: Precision = "auto"
    """Of the model."""


class Backend:
    """Implement `score`, `generate` or both, and declare which. An image's answer must not depend on its batch."""

    can_score: ClassVar[bool] = False
    can_generate: ClassVar[bool] = False
    remote: ClassVar[bool] = False
    """The model runs elsewhere, so it needs no device here."""

    def __init__(self, model: "Model") -> None:
        self.spec = model

    @classmethod
    def revision(cls, settings: ModelSettings) -> str | None:
        """Fetch the weights, and name them. Runs before anything starts."""
        return settings.revision

    def score(self, images: Sequence[Image.Image], names: Sequence[Sequence[str]]) -> list[list[float]]:
        """A log-likelihood, up to a constant for each image, of each of its names, whatever the other names are."""
        raise NotImplementedError

    def generate(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> list[str]:
        raise NotImplementedError


class HubBackend(Backend):
    @classmethod
    def revision(cls, settings: ModelSettings) -> str:
        return find_weights(str(settings.model), settings.revision).revision


class Model(Settings):
    """A System 2 model with nothing left to choose."""

    model: str
    backend: str
    url: str | None
    revision: str | None
    device: str
    precision: str
    code: str
    """A hash of the back end's source, which holds its prompts."""

    @property
    def kind(self) -> type[Backend]:
        return _find_backend(self.backend)

    def description(self) -> dict[str, Any]:
        """All that can change an answer."""
        return self.model_dump(exclude={"device"})

    @property
    def identity(self) -> str:
        return fingerprint(self.description())


def _choose_backend(settings: ModelSettings) -> tuple[str, type[Backend]]:
    name = settings.backend
    if name == "auto" and settings.url:
        name = "openai"
    elif name == "auto":
        config = read_json(find_weights(str(settings.model), settings.revision).folder / "config.json") or {}
        name = "contrastive" if config.get("model_type") in _CONTRASTIVE else "mllm"
    return name, _find_backend(name)


def describe_model(settings: ModelSettings, pick: Picker) -> Model:
    """`pick` settles a device and a precision that were left to be chosen."""
    name, kind = _choose_backend(settings)
    device, precision = ("cpu", "fp32") if kind.remote else pick(settings.device, settings.precision)
    return Model(
        model=str(settings.model),
        backend=name,
        url=settings.url,
        revision=kind.revision(settings),
        device=device,
        precision=precision,
        code=source_hash(kind.__module__, follow_ours=False),
    )


def _find_backend(name: str) -> type[Backend]:
    return resolve("system2.backend", name, available("icl_ray.backends", _BUILT_IN), Backend)
