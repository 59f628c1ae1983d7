"""Ray Train's trainers. They are driven from an actor, which the driver can end at any moment."""

from typing import Any


class Foreman:
    def fit(self, name: str, order: dict[str, Any], gpu: float) -> None:
        """One trainer, until the spool is empty. Raises if a worker dies."""
        import ray.train
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        from icl_ray.cluster.worker import work

        resources = {"CPU": order["cpu"]} | ({"GPU": gpu} if gpu else {})
        options = {
            "train_loop_config": order,
            "scaling_config": ray.train.ScalingConfig(
                num_workers=order["workers"], use_gpu=bool(gpu), resources_per_worker=resources
            ),
            "run_config": ray.train.RunConfig(name=name, storage_path=order["spool"]),
        }
        if order["workers"] == 1:  # it needs no process group, and its controller then starts without PyTorch
            DataParallelTrainer(work, **options).fit()
        else:
            from ray.train.torch import TorchConfig, TorchTrainer

            backend = "nccl" if gpu == 1 else "gloo"  # NCCL cannot put two workers on one GPU
            TorchTrainer(work, torch_config=TorchConfig(backend=backend), **options).fit()
