"""Opening the MLflow store."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from icl_ray.errors import UserError, cause, nearest
from icl_ray.files import home


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{(home() / 'mlflow.db').as_posix()}"


def open_client() -> MlflowClient:
    with FileLock(home() / "mlflow.lock"):  # processes that create the tables together collide
        try:
            client = MlflowClient(tracking_uri())
            client.search_experiments(max_results=1)
        except MlflowException as error:
            raise UserError(f"cannot use the MLflow store; check MLFLOW_TRACKING_URI ({cause(error)[:200]})") from None
    return client


def experiment_id(client: MlflowClient, name: str, create: bool = False) -> str:
    with FileLock(home() / "mlflow.lock"):
        if experiment := client.get_experiment_by_name(name):
            if experiment.lifecycle_stage != "active":
                raise UserError(f"the MLflow experiment {name!r} was deleted; restore it or choose another name")
            return experiment.experiment_id
        if not create:
            names = [experiment.name for experiment in client.search_experiments()]
            raise UserError(f"there is no experiment {name!r}; {nearest(name, names)}")
        served = tracking_uri().startswith(("http", "databricks"))
        return client.create_experiment(name, None if served else (home() / "artifacts").as_uri())


def search(client: MlflowClient, experiment: str, condition: str = "") -> Iterator[Any]:
    """Every matching run, oldest first."""
    token = None
    while True:
        page = client.search_runs([experiment], condition, order_by=["start_time ASC"], page_token=token)
        yield from page
        if not (token := page.token):
            return


def serve_pages(port: int) -> None:
    """Become MLflow's server, on loopback. If the store is a server already, say where it is."""
    if (uri := tracking_uri()).startswith("http"):
        print(f"MLflow's pages are at {uri}")
        return
    open_client()
    print(f"MLflow's pages will be at http://127.0.0.1:{port}", flush=True)
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    variables = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options += ["--default-artifact-root", (home() / "artifacts").as_uri()]
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], os.environ | variables)
