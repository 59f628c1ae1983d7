"""Where state lives, and how it is named and written."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_data_path


def home() -> Path:
    """The folder of stores, checkpoints and the default MLflow database."""
    return Path(os.environ.get("ICL_RAY_HOME") or user_data_path("icl-ray")).expanduser().resolve()


def shipped(name: str) -> Path:
    """A top-level folder of the project (`serve`, `analysis`), in a wheel or in a checkout."""
    package = Path(__file__).parent
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parent / name


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def fingerprint(*parts: Any) -> str:
    """A hash of JSON-like values."""
    return content_hash(json.dumps(parts, sort_keys=True).encode())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value))


def read_json(path: Path) -> Any:
    """The file's value, or None if it is absent or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
