from icl_ray.methods.icl.method import ICL

__all__ = ["ICL"]
