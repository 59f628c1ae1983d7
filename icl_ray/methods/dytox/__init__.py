from icl_ray.methods.dytox.method import DyTox

__all__ = ["DyTox"]
