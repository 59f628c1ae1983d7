"""The settings of one run, and the layers of defaults under the user's."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, SerializeAsAny

from icl_ray.data.datasets import DataSettings
from icl_ray.data.stream import StreamSettings
from icl_ray.errors import UserError, nearest
from icl_ray.hardware import Device, Precision
from icl_ray.methods.base import MethodSettings
from icl_ray.methods.registry import find_method
from icl_ray.models.backbones import BackboneSettings
from icl_ray.models.weights import PAPER_VIT, SMALL_VIT, VIT_21K
from icl_ray.plugins import normal_name
from icl_ray.protocols import PROTOCOLS
from icl_ray.settings import Flat, Settings, check_keys, flatten, keys_of, validate
from icl_ray.system2.settings import System2Settings

_SHORTHANDS = {"method": "method.name", "data": "data.name", "backbone": "backbone.name", "system2": "system2.model"}
_EMBEDDED: Flat = {"data.name": "digits", "data.train_per_class": 30, "data.test_per_class": 6}


class EvalSettings(Settings):
    batch_size: PositiveInt = 128
    """Images scored at once."""
    split: Literal["test", "validation"] = "test"
    """`validation` scores a fixed tenth of the training images and trains on the rest. Choose settings with it."""


class ResourceSettings(Settings):
    cpu: PositiveFloat | None = None
    """Cores, and so threads, for each worker."""
    gpu: Annotated[NonNegativeFloat, Field(le=1)] | None = None
    """Each worker's share of a GPU."""


class RunConfig(Settings):
    experiment: Annotated[str, Field(min_length=1, max_length=200)] = "icl-ray"
    """The MLflow experiment."""
    protocol: Annotated[str, AfterValidator(str.lower)] | None = None
    """A published protocol, whose settings replace the method's defaults."""
    method: SerializeAsAny[MethodSettings]
    data: DataSettings = DataSettings()
    stream: StreamSettings = StreamSettings()
    backbone: BackboneSettings = BackboneSettings()
    system2: System2Settings = System2Settings()
    eval: EvalSettings = EvalSettings()
    resources: ResourceSettings = ResourceSettings()
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Of initial weights, batch order and replay. Subsets and the class order have seeds of their own."""
    workers: PositiveInt = 1
    """Data-parallel workers for this one run."""
    device: Device = "auto"
    """A GPU if there is one."""
    precision: Precision = "auto"
    """Half precision where the hardware has instructions for it."""

    def flat(self) -> Flat:
        return flatten(self.model_dump(mode="json"))


def spell_out(given: Flat) -> Flat:
    """`method=er` stands for `method.name=er`, and an empty section for nothing."""
    sections = RunConfig.model_fields.keys() - keys_of(RunConfig)
    return {
        _SHORTHANDS.get(key, key): value for key, value in given.items() if key not in sections or value is not None
    }


def method_keys(given: Flat) -> list[str]:
    return keys_of(find_method(_method_name(given)).Settings, "method.")


def make_config(given: Flat) -> RunConfig:
    given = spell_out(given)
    name = _method_name(given)
    method, own_keys = find_method(name), method_keys(given)
    preset = given.get("method.preset") or next(iter(method.presets), None)
    flat = method.defaults | _choose("method.preset", preset, method.presets)
    if flat.get("backbone.name", PAPER_VIT) in (PAPER_VIT, VIT_21K) and _embedded(given):
        flat["backbone.name"] = SMALL_VIT
    protocol = _choose("protocol", given.get("protocol"), PROTOCOLS)
    flat |= {key: value for key, value in protocol.items() if key in own_keys or not key.startswith("method.")}
    flat |= _EMBEDDED if _embedded(given) else {}
    flat |= {f"system2.{key}": given[key] for key in ("device", "precision") if key in given}
    flat |= given | {"method.name": name, "method.preset": preset and str(preset).lower()}
    check_keys(flat, own_keys + keys_of(RunConfig), name)
    settings = validate(method.Settings, {key: value for key, value in flat.items() if key in own_keys}, "method.")
    rest = {key: value for key, value in flat.items() if key not in own_keys}
    return validate(RunConfig, rest | {"method.name": name}).model_copy(update={"method": settings})


def _method_name(given: Flat) -> str:
    return normal_name(str(given.get("method.name") or "icl"))


def _embedded(given: Flat) -> bool:
    return not given.get("data.path") and str(given.get("data.name") or "digits").lower() == "digits"


def _choose(key: str, name: Any, bundles: dict[str, Flat]) -> Flat:
    if name is not None and str(name).lower() not in bundles:
        raise UserError(f"unknown {key} {name!r}; {nearest(str(name), bundles)}")
    return bundles.get(str(name).lower(), {})
