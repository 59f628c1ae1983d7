"""Tickets in the shared home, through which long-lived workers take jobs and report back.

A ticket moves from `todo` to its slot's folder by an atomic rename, so exactly one worker has it, and the driver
can tell which job a dead worker held.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from icl_ray.files import read_json, write_json
from icl_ray.progress import ProgressFile


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, index: int, ticket: dict[str, Any]) -> None:
        write_json(self.folder / "todo" / f"{index:06}.json", ticket)

    def waiting(self) -> list[Path]:
        return sorted(self.folder.glob("todo/*.json"))

    def take(self, slot: str) -> tuple[int, dict[str, Any]] | None:
        (self.folder / slot).mkdir(exist_ok=True)
        for path in self.waiting():
            with suppress(FileNotFoundError):
                return int(path.stem), read_json(path.rename(self.folder / slot / path.name))
        return None

    def used(self, slot: str) -> bool:
        """Whether its worker got as far as asking for a ticket."""
        return (self.folder / slot).is_dir()

    def held(self, slot: str = "slot-*") -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob(f"{slot}/*.json"))

    def give_back(self, slot: str, index: int) -> None:
        (self.folder / slot / f"{index:06}.json").rename(self.folder / "todo" / f"{index:06}.json")

    def close(self, slot: str, index: int, outcome: dict[str, Any]) -> None:
        write_json(self.folder / "done" / f"{index:06}.json", outcome)
        (self.folder / slot / f"{index:06}.json").unlink(missing_ok=True)

    def collect(self) -> dict[int, dict[str, Any]]:
        """Outcomes that have come in since the last call."""
        paths = sorted(self.folder.glob("done/*.json"))
        outcomes = {int(path.stem): read_json(path) for path in paths}
        for path in paths:
            path.unlink()
        return outcomes

    def progress(self, index: int) -> ProgressFile:
        return ProgressFile(self.folder / "progress" / f"{index:06}.json")
