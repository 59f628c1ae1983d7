"""One run, and the list of methods, as Python calls."""

from typing import Any

from icl_ray.config import make_config
from icl_ray.errors import IncompleteRun, RunFailed, UserError
from icl_ray.layout import Result
from icl_ray.methods.registry import find_method, method_paths
from icl_ray.settings import Source, gather


def run(*sources: Source, local: bool = False, force: bool = False, quiet: bool = False, **settings: Any) -> Result:
    """Take one method through one task stream, and return what `icl-ray run --json` prints.

    `sources` are YAML files, `key=value` words and mappings, and `settings` is one more mapping; later ones win.
    `local` runs in this process without Ray. `force` trains again although the same run has finished.
    """
    given = gather(*sources, settings)
    if any(key.startswith(("grid.", "space.")) for key in given):
        raise UserError("these settings describe many runs; use `icl-ray grid` or `icl-ray sweep`")
    config = make_config(given)
    from icl_ray.launch import Launcher  # only now, so that a mistyped key is reported sooner

    with Launcher(local, quiet=quiet) as launcher:
        [result] = launcher.run([launcher.plan(config, force)], raising=True)
    if result["status"] == "incomplete":
        raise IncompleteRun(result)
    if result["status"] == "failed":
        raise RunFailed(result["error"])
    return result


def list_methods() -> list[dict[str, Any]]:
    """Every method that can be named, with its presets and the defaults and meanings of its settings."""
    methods = []
    for name in sorted(method_paths()):
        method, defaults = find_method(name), make_config({"method.name": name, "data.name": "cifar100"})
        values = defaults.method.model_dump(mode="json")
        fields = {field.alias or key: field for key, field in method.Settings.model_fields.items() if key != "name"}
        methods.append(
            {
                "name": name,
                "summary": (method.__doc__ or "").strip().partition("\n")[0],
                "backbone": defaults.backbone.name,
                "presets": list(method.presets),
                "settings": {key: {"default": values[key], "help": field.description} for key, field in fields.items()},
            }
        )
    return methods
