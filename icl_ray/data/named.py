"""Datasets known by name."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from icl_ray.data.folders import catalog_files, read_folders, visible
from icl_ray.data.images import Catalog, encode
from icl_ray.data.packs import Row, packed
from icl_ray.errors import UserError, cause
from icl_ray.files import home
from icl_ray.progress import Progress

IMAGENET_R_URL = "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar"
IMAGENET_R_MD5 = "a61312130a589d0ca1a8fca1f2bd3337"


def _digits(progress: Progress) -> Catalog:
    def source() -> tuple[list[str], Iterable[Row]]:
        from sklearn.datasets import load_digits

        digits = load_digits()
        pictures = (Image.fromarray((255 - image * 255 / 16).astype(np.uint8)) for image in digits.images)
        rows = ((encode(picture), digits.target[row], False, f"digits#{row}") for row, picture in enumerate(pictures))
        return [f"digit {digit}" for digit in range(10)], rows

    return packed("digits", source)


def _cifar(name: str, progress: Progress) -> Catalog:
    def source() -> tuple[list[str], Iterable[Row]]:
        from torchvision import datasets

        kind = getattr(datasets, name.upper())
        archive = _download(name, kind.url, kind.filename, kind.tgz_md5)
        splits = {"train": kind(archive, train=True), "test": kind(archive, train=False)}
        rows = (
            (encode(image), label, side == "test", f"{side}#{row}")
            for side, split in splits.items()
            for row, (image, label) in enumerate(split)
        )
        return splits["train"].classes, rows

    return packed(name, source)


def _imagenet_r(progress: Progress) -> Catalog:
    folder = _download("imagenet-r", IMAGENET_R_URL, "imagenet-r.tar", IMAGENET_R_MD5)
    return read_folders(folder / "imagenet-r", progress)


def _download(name: str, url: str, filename: str, md5: str) -> Path:
    """The folder of the checked and unpacked archive. An archive that is already in that folder is used as it is."""
    folder = home() / "downloads" / name
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / ".unpacked").exists():
            from torchvision.datasets.utils import download_and_extract_archive

            try:
                download_and_extract_archive(url, folder, filename=filename, md5=md5)
            except (OSError, RuntimeError) as error:
                raise UserError(
                    f"cannot download {url} ({cause(error)}); put {filename} in {folder}, or set data.path"
                ) from None
            (folder / ".unpacked").touch()
    return folder


DOWNLOADED: dict[str, Callable[[Progress], Catalog]] = {
    "digits": _digits,
    "cifar10": partial(_cifar, "cifar10"),
    "cifar100": partial(_cifar, "cifar100"),
    "imagenet-r": _imagenet_r,
}


def _imagenet(choose: Callable[[list[str]], list[str]], root: Path, progress: Progress) -> Catalog:
    """`train/<wnid>/` and `val/<wnid>/`. Subsets are chosen from the sorted ids of a whole copy."""
    if not (root / "train").is_dir():
        raise UserError(f"{root} has no `train` folder of ImageNet classes")
    ids = [folder.name for folder in visible(root / "train") if folder.is_dir()]
    if len(ids) != 1000:
        raise UserError(f"{root / 'train'} has {len(ids)} classes, not ImageNet's 1000; for a subset, drop data.name")
    if not (root / "val").is_dir():
        raise UserError(f"{root} has no `val` folder, which holds ImageNet's test images")
    return read_folders(root, progress, keep=set(choose(ids)))


def _tiny_imagenet(root: Path, progress: Progress) -> Catalog:
    """As its archive unpacks: `train/<wnid>/images/`, and `val/images/` with a file of labels."""
    if not (labels := root / "val" / "val_annotations.txt").is_file():
        raise UserError(f"{labels} does not exist; data.path must be the unpacked tiny-imagenet-200")
    entries = [(path, path.parent.parent.name, False) for path in sorted(root.glob("train/*/images/[!.]*.JPEG"))]
    lines = (line.split() for line in labels.read_text().splitlines() if line.strip())
    return catalog_files(
        root, entries + [(root / "val/images" / name, wnid, True) for name, wnid, *_ in lines], progress
    )


FROM_COPY: dict[str, Callable[[Path, Progress], Catalog]] = {
    "tiny-imagenet": _tiny_imagenet,
    "imagenet-100": partial(_imagenet, lambda ids: ids[:100]),
    "imagenet-100-1993": partial(_imagenet, lambda ids: list(np.random.RandomState(1993).permutation(ids)[:100])),
    "imagenet-1000": partial(_imagenet, lambda ids: ids),
}
"""Datasets that are read from the user's copy at `data.path`, in their own layout."""
