"""Published protocols, as defaults that lie over a method's own. Keys that a method does not have are passed over."""

from icl_ray.settings import Flat

_CLASS_INCREMENTAL: Flat = {"stream.order": "seeded", "stream.seed": 1993, "method.buffer": 2000}
_LARGE_FIRST = _CLASS_INCREMENTAL | {"stream.first_task": 50, "stream.tasks": 6, "method.memory": "per-class"}

PROTOCOLS: dict[str, Flat] = {
    "icl-paper": {"backbone.size": 224, "method.batch_size": 10, "method.replay_batch": 10, "method.epochs": 1},
    "from-scratch": _CLASS_INCREMENTAL | {"stream.tasks": 10, "method.memory": "total"},
    "large-first-task": _LARGE_FIRST,
    # Methods that need exemplars appear in its tables as references, with 20 a class.
    "no-exemplars": _LARGE_FIRST,
}
