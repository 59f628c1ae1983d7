from icl_ray.methods.cvt.method import CVT

__all__ = ["CVT"]
