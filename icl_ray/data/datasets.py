"""Choosing a dataset, and the subset of it that a run uses."""

from pydantic import NonNegativeInt, PositiveInt, field_validator

from icl_ray.data.folders import read_folders
from icl_ray.data.images import Catalog
from icl_ray.data.named import DOWNLOADED, FROM_COPY
from icl_ray.data.parquet import parquet_files, read_parquet
from icl_ray.errors import UserError, nearest
from icl_ray.progress import Progress, silent
from icl_ray.settings import Settings, UserPath


class DataSettings(Settings):
    name: str | None = None
    """A known dataset."""
    path: UserPath | None = None
    """Class folders or Parquet files. With `name`, your own copy of that dataset."""
    label_column: str | None = None
    """The Parquet column of labels, where there are several."""
    classes: PositiveInt | None = None
    """Use only the first so many classes of the class order."""
    train_per_class: PositiveInt | None = None
    """At most so many training images a class. A smaller subset is part of a larger one."""
    test_per_class: PositiveInt | None = None
    """At most so many test images a class."""
    seed: NonNegativeInt = 0
    """Chooses the subsets."""

    @field_validator("name")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        if name is None:
            return None
        name = name.lower().replace("_", "-").replace("cifar-", "cifar")
        if name not in DOWNLOADED | FROM_COPY:
            raise ValueError(f"unknown dataset; {nearest(name, DOWNLOADED | FROM_COPY)} Your own goes in data.path")
        return name

    @property
    def title(self) -> str:
        return self.name or (self.path.name if self.path else "")


def open_catalog(settings: DataSettings, progress: Progress = silent) -> Catalog:
    name, path = settings.name, settings.path
    if path is None:
        if name not in DOWNLOADED:
            raise UserError(f"set data.path to your copy of {name or 'the dataset'}")
        return DOWNLOADED[name](progress)
    if not path.exists():
        siblings = [str(entry) for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        raise UserError(f"data.path {path} does not exist" + (f"; {nearest(str(path), siblings)}" if siblings else ""))
    if name in FROM_COPY:
        return FROM_COPY[name](path, progress)
    if files := parquet_files(path):
        return read_parquet(path, files, settings.label_column, progress)
    if not path.is_dir():
        raise UserError(f"data.path {path} is neither a folder nor a Parquet file")
    return read_folders(path, progress)
