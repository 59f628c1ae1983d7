"""How much of the cluster a job takes, and how many fit."""

from dataclasses import dataclass, replace

import ray

from icl_ray.cluster.connection import nodes
from icl_ray.errors import UserError
from icl_ray.job import Job

SMALL_RUN_GPU = 0.25


@dataclass(frozen=True)
class Share:
    """Resources for each of a job's workers."""

    workers: int
    cpu: float
    gpu: float

    def larger(self) -> "Share | None":
        """For a job that ran out of GPU memory."""
        return replace(self, gpu=min(1, 2 * self.gpu)) if 0 < self.gpu < 1 else None

    def fits(self, sizes: list[dict[str, float]]) -> int:
        """How many such jobs nodes of those sizes hold."""
        wanted = {name: amount for name, amount in {"CPU": self.cpu, "GPU": self.gpu}.items() if amount}
        workers = (min(int(size.get(name, 0) / amount + 1e-6) for name, amount in wanted.items()) for size in sizes)
        return sum(workers) // self.workers

    def __str__(self) -> str:
        return f"{self.workers} worker(s) of {self.cpu:g} CPUs and {self.gpu:g} GPUs"


class Capacity:
    """The cluster as it is once the pools hold their part."""

    def __init__(self, parallel: int | None, pool_gpus: float = 0) -> None:
        """`parallel` is the number of jobs to ask for at once, whatever is there now: an autoscaler may add nodes."""
        self.parallel = parallel
        self.sizes = [node["Resources"] for node in nodes()]
        self.free = ray.available_resources()
        self.gpus = sum(size.get("GPU", 0) for size in self.sizes) - pool_gpus

    def share(self, job: Job, jobs: int) -> Share:
        """A job alone gets a node's cores or a whole GPU; many get one core, or a quarter GPU if they are small."""
        config, workers = job.config, job.config.workers
        gpu = config.resources.gpu
        if gpu is None and config.device == "cuda":
            small = jobs > self.gpus and "pixels" not in job.training.learner.inputs.values()
            gpu = SMALL_RUN_GPU if small else min(1, self.gpus or 1)
        useful = [size for size in self.sizes if size.get("CPU") and (size.get("GPU") or not gpu)]
        cpu = config.resources.cpu
        if cpu is None and gpu:
            cpu = min((size["CPU"] / size["GPU"] * gpu for size in useful), default=1)
            cpu = min(8, int(cpu)) or cpu
        elif cpu is None:
            at_once = workers * min(jobs, self.parallel or jobs)
            most = int(max((size["CPU"] for size in useful), default=1))
            cpu = next((n for n in range(most, 1, -1) if Share(1, n, 0).fits(useful) >= at_once), 1)
        cpu = cpu if cpu < 1 else int(cpu)
        share = Share(workers, cpu, gpu or 0)
        if not self.parallel and (not share.fits(self.sizes) or share.gpu * workers > self.gpus + 1e-6):
            raise UserError(
                f"the cluster cannot hold {share}"
                + (" beside the System 2 pool" if share.fits(self.sizes) else "")
                + "; lower resources.cpu, resources.gpu or workers, or pass --parallel if it autoscales"
            )
        return share

    def slots(self, share: Share) -> int:
        return self.parallel or max(1, min(share.fits(self.sizes), share.fits([self.free])))
