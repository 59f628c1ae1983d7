"""Reading a run's files back from MLflow."""

import io
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from icl_ray.errors import UserError
from icl_ray.layout import EMBEDDINGS, FORMAT, GALLERY, PREDICTIONS, RESULT, Result


class Artifacts:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.run_id = client, run_id

    def result(self) -> Result:
        if (data := self._read(RESULT)) is None:
            raise UserError(f"the MLflow store has no finished run {self.run_id!r}")
        result = json.loads(data)
        if result["format"] > FORMAT:
            raise UserError(f"run {self.run_id} was written by a newer icl-ray; upgrade to open it")
        return result

    def predictions(self) -> pd.DataFrame:
        return pd.read_parquet(io.BytesIO(self._read(PREDICTIONS) or b""))

    def gallery(self) -> list[dict[str, Any]]:
        return json.loads(self._read(GALLERY) or "[]")

    def embeddings(self) -> dict[str, np.ndarray]:
        return dict(np.load(io.BytesIO(data))) if (data := self._read(EMBEDDINGS)) else {}

    def _read(self, name: str) -> bytes | None:
        with tempfile.TemporaryDirectory() as folder:
            try:
                return Path(self.client.download_artifacts(self.run_id, name, folder)).read_bytes()
            except (MlflowException, OSError):
                return None
