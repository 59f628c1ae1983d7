"""The methods that can be named."""

from typing import Any

from icl_ray.methods.base import Method
from icl_ray.plugins import available, resolve

_BUILT_IN = {
    "icl": "icl:ICL",
    "icl-plus": "icl_plus:ICLPlus",
    "finetune": "finetune:Finetune",
    "joint": "finetune:Joint",
    "ewc": "ewc:EWC",
    "lwf": "lwf:LwF",
    "si": "si:SI",
    "er": "er:ER",
    "agem": "agem:AGEM",
    "icarl": "icarl:ICaRL",
    "derpp": "derpp:DERpp",
    "cvt": "cvt:CVT",
    "scommer": "scommer:SCoMMER",
    "dualnet": "dualnet:DualNet",
    "bimeco": "bimeco:BiMeCo",
    "l2p": "l2p:L2P",
    "dualprompt": "dualprompt:DualPrompt",
    "simplecil": "simplecil:SimpleCIL",
    "ranpac": "ranpac:RanPAC",
    "fecam": "fecam:FeCAM",
    "dytox": "dytox:DyTox",
    "lucir": "lucir:LUCIR",
    "podnet": "podnet:PODNet",
    "aanet": "aanet:AANet",
    "ssre": "ssre:SSRE",
    "bic": "bic:BiC",
    "wa": "wa:WA",
    "der": "der:DER",
    "pass": "pass_:PASS",
    "eeil": "eeil:EEIL",
    "lwf-mc": "icarl:LwFMC",
}


def method_paths() -> dict[str, str]:
    return available("icl_ray.methods", {name: f"icl_ray.methods.{path}" for name, path in _BUILT_IN.items()})


def find_method(name: str) -> type[Method[Any]]:
    return resolve("method.name", name, method_paths(), Method)
