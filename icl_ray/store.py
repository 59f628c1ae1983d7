"""A content-keyed store of bytes, shared by processes and machines. Features and answers both live in one.

A store is a folder of immutable Arrow shards, each named after its own checksum. A process that is about to compute
entries claims their keys in a file that it keeps locked, so others take different keys, and take over if it dies.
"""

import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from icl_ray.files import atomic, fingerprint, home, write_json

FORMAT = 1
SHARD_SECONDS = 20  # shards grow until they take this long, which bounds the work lost to a kill
SHARD_BYTES = 256 * 2**20


class Store:
    def __init__(self, kind: str, description: dict[str, Any], label: str) -> None:
        """`description` holds everything, other than the key, that can change a value. `label` is for people."""
        self.description, self.label = description | {"format": FORMAT}, label
        self.folder = home() / kind / fingerprint(self.description)
        self._values: dict[str, tuple[str, int]] = {}
        self._shards: dict[str, tuple[pa.Buffer, pa.RecordBatch]] = {}
        self._verified: set[str] = set()

    def __getitem__(self, key: str) -> memoryview:
        """A value that `fill` or `missing` has found, mapped from disk."""
        shard, row = self._values[key]
        return memoryview(self._shards[shard][1]["value"][row].as_buffer())

    def count_absent(self, keys: set[str]) -> int:
        """A quick estimate: it does not look for damage."""
        self._open_new_shards()
        return len(keys - self._values.keys())

    def missing(self, keys: Iterable[str]) -> list[str]:
        """The distinct keys that have no intact value. Damaged shards are deleted."""
        wanted = list(dict.fromkeys(keys))
        self._open_new_shards()
        for name in {self._values[key][0] for key in wanted if key in self._values} - self._verified:
            if name.startswith(f"{zlib.crc32(self._shards[name][0]):08x}"):
                self._verified.add(name)
            else:
                (self.folder / name).unlink(missing_ok=True)
                self._values = {key: place for key, place in self._values.items() if place[0] != name}
        return [key for key in wanted if key not in self._values]

    def fill(
        self,
        keys: Iterable[str],
        compute: Callable[[list[str]], Sequence[bytes]],
        first_shard: int,
        progress: Callable[[int, int], None],
    ) -> int:
        """Compute what is missing, together with any other process that wants it. Returns how many were done here."""
        todo = self.missing(keys)
        total, size, computed = len(todo), first_shard, 0
        if todo:
            write_json(self.folder / "description.json", self.description | {"label": self.label})
            progress(0, total)
        while todo:
            started = time.monotonic()
            with self._claim(todo, size) as mine:
                if mine:
                    values = compute(mine)
                    self._write(mine, values)
                    computed += len(mine)
                    if time.monotonic() - started < SHARD_SECONDS / 2 and sum(map(len, values)) < SHARD_BYTES / 2:
                        size = max(size, 2 * len(mine))
                else:
                    time.sleep(0.2)
            todo = self.missing(todo)
            progress(total - len(todo), total)
        return computed

    def _open_new_shards(self) -> None:
        for path in self.folder.glob("*.arrow"):
            if path.name in self._shards:
                continue
            try:
                with pa.memory_map(str(path)) as file:
                    buffer = file.read_buffer()
            except FileNotFoundError:
                continue
            try:
                shard = pa.ipc.open_file(buffer).get_batch(0)
                shard.validate(full=True)
                keys = shard["key"].to_pylist()
            except (OSError, ValueError, KeyError, pa.ArrowException):
                path.unlink(missing_ok=True)
                continue
            self._shards[path.name] = (buffer, shard)
            self._values.update((key, (path.name, row)) for row, key in enumerate(keys))

    def _write(self, keys: list[str], values: Sequence[bytes]) -> None:
        shard = pa.record_batch({"key": keys, "value": pa.array(values, pa.large_binary())})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, shard.schema) as writer:
            writer.write_batch(shard)
        buffer = sink.getvalue()
        with atomic(self.folder / f"{zlib.crc32(buffer):08x}-{uuid.uuid4().hex[:12]}.arrow") as partial:
            partial.write_bytes(buffer)

    @contextmanager
    def _claim(self, keys: list[str], most: int) -> Iterator[list[str]]:
        claim = self.folder / f"{uuid.uuid4().hex}.claim"
        try:
            with FileLock(claim.with_suffix(".held")):
                with FileLock(self.folder / "claims.lock"):
                    # Claims first: a shard is written before its claim goes, so no key slips between the two.
                    taken = {key for other in self.folder.glob("*.claim") for key in _claimed(other)}
                    self._open_new_shards()
                    mine = list(islice((key for key in keys if key not in taken and key not in self._values), most))
                    claim.write_text("\n".join(mine))
                yield mine
        finally:
            _release(claim)


def _claimed(claim: Path) -> list[str]:
    """The keys that a living process is computing."""
    try:
        with FileLock(claim.with_suffix(".held"), blocking=False):
            pass
    except Timeout:
        try:
            return claim.read_text().split()
        except FileNotFoundError:
            return []
    _release(claim)
    return []


def _release(claim: Path) -> None:
    claim.unlink(missing_ok=True)
    claim.with_suffix(".held").unlink(missing_ok=True)
