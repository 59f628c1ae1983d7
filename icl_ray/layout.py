"""The files of a result, for the code that writes them and the code that reads them back."""

from typing import Any

FORMAT = 1
RESULT = "result.json"
PREDICTIONS = "predictions.parquet"
GALLERY = "gallery.json"
EMBEDDINGS = "embeddings.npz"

Result = dict[str, Any]
"""The content of `result.json`, which is also what `--json` prints."""
