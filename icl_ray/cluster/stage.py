"""A connected cluster, with the pools that some jobs need and room for those jobs beside them."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from icl_ray.cluster.connection import Cluster, import_path
from icl_ray.cluster.resources import Capacity, Share
from icl_ray.files import home
from icl_ray.job import Job


class Stage:
    def __init__(
        self, cluster: Cluster, jobs: Sequence[Job], parallel: int | None, note: Callable[[str], None]
    ) -> None:
        if not ray.is_initialized():
            note("Starting Ray")
        (home() / "spool").mkdir(parents=True, exist_ok=True)
        temporary = tempfile.TemporaryDirectory(dir=home() / "spool", ignore_cleanup_errors=True)
        self.jobs, self.pools, self.folder = jobs, cluster.pools, Path(cluster.enter_context(temporary))
        cluster.check_paths({self.folder, *(job.config.data.path for job in jobs if job.config.data.path)})
        pool_gpus = 0.0
        for identity, model in {job.model.identity: job.model for job in jobs if job.model}.items():
            from icl_ray.cluster import pool

            if identity not in self.pools:
                self.pools[identity] = cluster.enter_context(pool.pool_for(model))
            if model.device == "cuda" or self.pools[identity] == pool.shared_name(model):
                # The pool takes its share first, or trainers could hold everything and wait on it for ever.
                with suppress(ConnectionError):  # each run will report it, and keep System 1's results
                    timeout = max(job.config.system2.timeout for job in jobs)
                    pool_gpus += cluster.enter_context(pool.awake(self.pools[identity], timeout))
        self.capacity = Capacity(parallel, pool_gpus)

    def order(self, share: Share) -> dict[str, Any]:
        """What every worker of that size needs to know."""
        return {"pools": self.pools, "path": import_path(), "cpu": share.cpu, "workers": share.workers}
