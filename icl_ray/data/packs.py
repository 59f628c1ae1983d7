"""Images copied once into a memory-mapped Arrow file, for sources that have no random access."""

import json
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import FileLock

from icl_ray.data.images import Catalog, decode, hold_out_test
from icl_ray.files import atomic, content_hash, home

Row = tuple[bytes, int, bool, str]
"""An encoded image, its label, whether it is a test image, and its name."""

_SCHEMA = pa.schema(
    {"image": pa.large_binary(), "label": pa.int64(), "test": pa.bool_(), "name": pa.string(), "hash": pa.string()}
)


class _Pack:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return _Pack, (self.path,)

    @cached_property
    def table(self) -> pa.Table:
        return pa.ipc.open_file(pa.memory_map(str(self.path))).read_all()

    def __call__(self, index: int) -> bytes:
        return self.table["image"][int(index)].as_py()

    def intact(self) -> bool:
        try:
            self.table.validate(full=True)
        except (OSError, pa.ArrowException):
            return False
        return True


def packed(name: str, source: Callable[[], tuple[list[str], Iterable[Row]]]) -> Catalog:
    """The pack of that name. `source` gives the class names and rows, and is called only if it must be built."""
    path = home() / "data" / f"{name}.arrow"
    with FileLock(path.with_suffix(".lock")):
        if not (pack := _Pack(path)).intact():
            _write(path, *source())
            pack = _Pack(path)
    labels, is_test, names, hashes = (pack.table[column].to_numpy() for column in ("label", "test", "name", "hash"))
    is_test = is_test if np.any(is_test) else hold_out_test(labels, hashes)
    return Catalog(json.loads(pack.table.schema.metadata[b"classes"]), labels, is_test, hashes, names, pack)


def _write(path: Path, class_names: list[str], rows: Iterable[Row]) -> None:
    schema, rest = _SCHEMA.with_metadata({"classes": json.dumps(class_names)}), iter(rows)
    with atomic(path) as partial, pa.ipc.new_file(str(partial), schema) as writer:
        while chunk := list(islice(rest, 1024)):
            for image, _, _, name in chunk:
                decode(image, name)
            columns = [*zip(*chunk, strict=True), [content_hash(row[0]) for row in chunk]]
            writer.write_batch(pa.record_batch(columns, schema=schema))
