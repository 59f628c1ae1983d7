"""`icl-ray cache`: what the home holds, and removing what can be computed again."""

import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from icl_ray.errors import UserError, nearest
from icl_ray.files import home, read_json

_STORES, _FOLDERS = ("features", "answers"), {"data": "packed datasets and indices", "downloads": "archives"}
_KEPT = {"runs": "checkpoints and scores", "artifacts": "MLflow's files"}
_DAY = 86400


def cache_entries() -> list[dict[str, Any]]:
    return [entry for entry, _ in _entries()]


def prune(names: Sequence[str] = (), older_than: float = 0) -> int:
    """Remove stores by id or kind, and files left by killed writers. Returns the bytes freed. Runs always stay."""
    entries = [(entry, path) for entry, path in _entries() if entry["kind"] not in _KEPT]
    valid = {"all", *_STORES, *_FOLDERS, *(entry["id"] for entry, _ in entries)}
    if unknown := [name for name in names if name not in valid]:
        raise UserError(f"cannot prune {unknown[0]!r}; {nearest(unknown[0], valid)}")
    freed = 0
    for entry, path in entries:
        if {"all", entry["kind"], entry["id"]} & set(names or ["all"] * bool(older_than)) and entry[
            "days"
        ] >= older_than:
            shutil.rmtree(path)
            freed += entry["bytes"]
    for path in home().rglob(".*.partial"):
        if time.time() - (status := path.stat()).st_mtime > 3600:
            path.unlink()
            freed += status.st_size
    return freed


def _entries() -> Iterator[tuple[dict[str, Any], Path]]:
    found = [(kind, path, _about(path)) for kind in _STORES for path in sorted(home().glob(f"{kind}/*"))]
    found += [(kind, home() / kind, about) for kind, about in (_FOLDERS | _KEPT).items() if (home() / kind).is_dir()]
    for kind, path, about in found:
        files = [file.stat() for file in path.rglob("*") if file.is_file()]
        days = max(0, time.time() - max((file.st_mtime for file in files), default=0)) / _DAY
        size = sum(file.st_size for file in files)
        yield {"id": path.name[:9], "kind": kind, "bytes": size, "days": round(days, 1), "about": about}, path


def _about(store: Path) -> str:
    description = read_json(store / "description.json") or {}
    return ", ".join(description[key] for key in ("label", "pooling", "precision") if key in description)
