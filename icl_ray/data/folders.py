"""Datasets kept as one folder a class, with or without train and test folders above them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from icl_ray.data.images import Catalog, decode, hold_out_test
from icl_ray.errors import UserError
from icl_ray.files import content_hash, fingerprint, home, read_json, write_json
from icl_ray.progress import Progress

TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")
"""In order of preference."""

# Formats that Pillow cannot read count as pictures too, so that they are reported and not passed over.
_SUFFIXES = {suffix for suffix, kind in Image.registered_extensions().items() if kind not in ("PDF", "HDF5", "MPEG")}
_SUFFIXES |= {".heic", ".heif"}

Entry = tuple[Path, str, bool]
"""A picture, its class, and whether it is a test image."""


@dataclass(frozen=True)
class _Files:
    root: Path
    names: np.ndarray

    def __call__(self, index: int) -> bytes:
        return (self.root / self.names[index]).read_bytes()


def read_folders(root: Path, progress: Progress, keep: Collection[str] | None = None) -> Catalog:
    """`keep` limits the classes, by folder name."""
    train, test = _splits(root)
    sides = [(_subfolders(folder), folder is test) for folder in (train, test) if folder]
    entries: list[Entry] = []
    for folders, is_test in sides:
        for name, folder in folders.items():
            if keep is None or name in keep:
                pictures = [(picture, name, is_test) for picture in _pictures(folder)]
                if not pictures:
                    raise UserError(f"class {name!r} is empty: no picture in {folder}")
                entries += pictures
    if not entries:
        raise UserError(f"{train} holds neither class folders nor Parquet files")
    return catalog_files(root, entries, progress)


def catalog_files(root: Path, entries: list[Entry], progress: Progress) -> Catalog:
    """Check and hash pictures under `root`. If none is a test image, a fifth are held out."""
    classes = sorted({name for _, name, _ in entries})
    label_of = {name: label for label, name in enumerate(classes)}
    labels = np.array([label_of[name] for _, name, _ in entries])
    names = np.array([str(path.relative_to(root)) for path, _, _ in entries], object)
    hashes = _hashes(root, list(names), progress)
    is_test = np.array([is_test for _, _, is_test in entries])
    is_test = is_test if is_test.any() else hold_out_test(labels, hashes)
    return Catalog(readable_names(classes), labels, is_test, hashes, names, _Files(root, names))


def readable_names(names: list[str]) -> list[str]:
    """Replace WordNet ids by their first lemma, followed by the id where two classes share it."""
    if not any(re.fullmatch(r"n\d{8}", name) for name in names):
        return names
    from timm.data import ImageNetInfo

    lemmas = ImageNetInfo("imagenet-21k-goog").label_descriptions(as_dict=True)
    words = [lemmas.get(name, name).split(",")[0] for name in names]
    counts = Counter(words)
    return [word if counts[word] == 1 else f"{word} ({name})" for word, name in zip(words, names, strict=True)]


def visible(folder: Path) -> list[Path]:
    """A folder's entries in name order, less those that systems and editors leave behind."""
    entries = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "@eaDir")))
    return sorted(entries, key=lambda path: unicodedata.normalize("NFC", path.name))


def _subfolders(folder: Path) -> dict[str, Path]:
    for path in visible(folder):
        if not path.exists():
            raise UserError(f"{path} is a link to something that does not exist")
    return {unicodedata.normalize("NFC", path.name): path for path in visible(folder) if path.is_dir()}


def _splits(root: Path) -> tuple[Path, Path | None]:
    folders = {name.lower(): path for name, path in _subfolders(root).items()}
    train = next((folders[name] for name in TRAIN_NAMES if name in folders and _subfolders(folders[name])), None)
    if train is None:  # a folder named `train` that holds only pictures is a class, as in CIFAR-100
        if len(folders) == 1 and _subfolders(only := next(iter(folders.values()))):
            return _splits(only)
        return root, None
    tests = [folders[name] for name in TEST_NAMES if name in folders]
    test = next((folder for folder in tests if _subfolders(folder)), None)
    if tests and test is None:
        raise UserError(f"{tests[0]} has no class folders, so its pictures have no labels")
    if test and (lonely := sorted(_subfolders(train).keys() ^ _subfolders(test).keys())):
        raise UserError(f"class {lonely[0]!r} is in only one of {train} and {test}")
    return train, test


def _pictures(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    for path in visible(folder):
        if path.is_dir():
            if path.resolve() not in (parents := (*above, folder.resolve())):
                yield from _pictures(path, parents)
        elif path.suffix.lower() in _SUFFIXES:
            yield path


def _hashes(root: Path, names: list[str], progress: Progress) -> np.ndarray:
    """Content hashes. A file is read, and checked by decoding it, only when it is new or has changed."""
    index = home() / "data" / f"{fingerprint(str(root))}.json"
    known: dict[str, list[str]] = read_json(index) or {}

    def stamp(name: str) -> str:
        try:
            status = (root / name).stat()
        except OSError as error:
            raise UserError(f"cannot read {root / name}: {error.strerror}") from None
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def check(name: str) -> list[str]:
        before, data = stamp(name), (root / name).read_bytes()
        decode(data, str(root / name))
        return [before, content_hash(data)]

    if changed := [name for name in names if name not in known or known[name][0] != stamp(name)]:
        pool = ThreadPoolExecutor()
        try:
            for done, (name, entry) in enumerate(zip(changed, pool.map(check, changed), strict=True), 1):
                known[name] = entry
                progress("Checking pictures", done, len(changed))
        finally:
            pool.shutdown(cancel_futures=True)
            write_json(index, known)
    return np.array([known[name][1] for name in names], object)
