"""Published protocols, as defaults that lie over a method's own. Keys that a method does not have are passed over."""

from icl_ray.settings import Flat

PROTOCOLS: dict[str, Flat] = {
    "icl-paper": {"backbone.size": 224, "method.batch_size": 10, "method.replay_batch": 10, "method.epochs": 1},
}
