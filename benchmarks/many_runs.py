"""A grid of 200 tiny runs, and a report on 1,000: python benchmarks/many_runs.py"""

from pathlib import Path

from common import empty_home, noise_pictures, timed
from mlflow.entities import Metric, Param

from icl_ray.reporting.client import open_client, search

with empty_home() as home:
    words = [
        f"data.path={noise_pictures(Path(home) / 'noise', 10, 10)}",
        "backbone=tiny-resnet",
        "backbone.frozen=true",
    ]
    axes = [f"grid.seed={list(range(5))}", f"grid.method.buffer={list(range(10, 90, 10))}"]
    axes += ["grid.method.lr=[0.01,0.02,0.05,0.1,0.2]"]
    seconds, results, driver, _ = timed("grid", "method=er", *words, *axes, "--json")
    client = open_client()
    runs = list(search(client, "1"))
    memory = ", ".join(f"{driver[len(driver) * tenth // 10]:.2f}" for tenth in (3, 5, 7, 9))
    print(f"grid: {seconds:.0f} s; {len(results)} results, {len(runs)} runs in MLflow; driver GB over time: {memory}")
    for copy in range(1, 5):  # the same runs under other seeds
        for run in runs:
            params = run.data.params | {"seed": str(int(run.data.params["seed"]) + 5 * copy)}
            made = client.create_run("1", tags=run.data.tags).info.run_id
            metrics = [Metric(key, value, 0, 0) for key, value in run.data.metrics.items()]
            client.log_batch(made, metrics, [Param(*item) for item in params.items()])
            client.log_artifacts(made, f"{home}/{run.data.tags['folder']}")
            client.set_terminated(made)
    print(f"report on {5 * len(runs)} runs: {timed('report', 'icl-ray', '--out', f'{home}/report')[0]:.0f} s")
