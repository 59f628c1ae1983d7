"""Datasets in the Parquet layout of the Hugging Face hub."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from icl_ray.data.folders import TEST_NAMES, TRAIN_NAMES, readable_names
from icl_ray.data.images import Catalog
from icl_ray.data.packs import Row, packed
from icl_ray.errors import UserError, cause, nearest
from icl_ray.files import fingerprint
from icl_ray.progress import Progress


def parquet_files(path: Path) -> list[Path]:
    """The file itself, or those at the shallowest of three levels that has any."""
    if not path.is_dir():
        return [path] if path.suffix == ".parquet" else []
    levels = (sorted(path.glob("[!._]*/" * depth + "[!.]*.parquet")) for depth in range(3))
    return next(filter(None, levels), [])


def read_parquet(root: Path, files: list[Path], label_column: str | None, progress: Progress) -> Catalog:
    words = {file: set(re.split(r"[^a-z]+", str(file.relative_to(root)).lower())) for file in files}
    train = [file for file in files if words[file] & set(TRAIN_NAMES)]
    tests = ([file for file in files if name in words[file]] for name in TEST_NAMES)
    test = next(filter(None, tests), [])
    if test and not train:
        raise UserError(f"{root} has test files but no Parquet file with `train` in its name")
    sides = dict.fromkeys(train or files, False) | dict.fromkeys(test, True)
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns, file.stat().st_ctime_ns) for file in sides]
    try:
        return packed(fingerprint(stamps, label_column), lambda: _source(sides, label_column, progress))
    except pa.ArrowException as error:
        raise UserError(f"cannot read the Parquet files in {root}: {cause(error)}") from None


def _source(sides: dict[Path, bool], label: str | None, progress: Progress) -> tuple[list[str], Iterable[Row]]:
    first = next(iter(sides))
    schema = pq.read_schema(first)
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    images = [field.name for field in schema if pa.types.is_struct(field.type) or "binary" in str(field.type)]
    if len(images) != 1:
        raise UserError(f"{first} must have one image column; its columns are {', '.join(schema.names)}")
    if label is None:
        labels = [name for name in schema.names if "names" in features.get(name, {}) or "label" in name.lower()]
        labels = [name for name in labels if name in ("label", "fine_label")] or labels
        if len(labels) != 1:
            raise UserError(f"set data.label_column to one of the columns of {first}: {', '.join(schema.names)}")
        label = labels[0]
    elif label not in schema.names:
        raise UserError(f"{first} has no column {label!r}; {nearest(label, schema.names)}")
    columns = [pq.read_table(file, columns=[label])[label].to_pylist() for file in sides]
    for file, column in zip(sides, columns, strict=True):
        if None in column or -1 in column:
            raise UserError(f"{file} has images without a label in column {label!r}")
    values = sorted({value for column in columns for value in column})
    names = features.get(label, {}).get("names")
    label_of = {value: index for index, value in enumerate(values)}

    def rows() -> Iterator[Row]:
        done, total = 0, sum(map(len, columns))
        for (file, is_test), column in zip(sides.items(), columns, strict=True):
            batches = pq.ParquetFile(file).iter_batches(256, columns=images)
            for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
                data = cell.get("bytes") if isinstance(cell, dict) else cell
                yield data or b"", label_of[column[row]], is_test, f"{file.name}#{row}"
                progress("Checking pictures", done := done + 1, total)

    return readable_names([names[value] if names else str(value) for value in values]), rows()
