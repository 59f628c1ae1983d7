import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import COLOURS, run, write_pictures
from PIL import Image

from icl_ray.caches import cache_entries, prune
from icl_ray.store import Store

KEYS = [f"key{number}" for number in range(40)]


def fill(keys=KEYS, description=None):
    store, computed = Store("features", description or {}, "toy"), []
    store.fill(keys, lambda some: computed.extend(some) or [key.encode() * 50 for key in some], 4, lambda *_: None)
    assert [bytes(store[key]) for key in keys] == [key.encode() * 50 for key in keys]
    return computed


def test_concurrent_users_compute_each_entry_once(home):
    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(lambda _: fill(), range(4)))
    assert sorted(key for share in shares for key in share) == sorted(KEYS)
    assert fill() == [] and fill(description={"other": "weights"}) == KEYS


def test_work_survives_a_kill_and_the_dead_claim_is_taken_over(home):
    code = (
        "import os; from icl_ray.store import Store\n"
        f"Store('features', {{}}, '').fill({KEYS}, lambda some: os._exit(9) if 'key4' in some else"
        " [key.encode() * 50 for key in some], 4, print)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 9
    assert fill() == KEYS[4:]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-30], lambda data: data.replace(b"key0key0", b"key0kez0"), lambda _: b""]
)
def test_a_damaged_shard_is_rebuilt(home, damage):
    fill(KEYS[:4])
    [shard] = home.glob("features/*/*.arrow")
    shard.write_bytes(damage(shard.read_bytes()))
    assert fill(KEYS[:4]) == KEYS[:4]


def test_a_full_disk_leaves_nothing_half_written(home, monkeypatch):
    fill(KEYS[:4])
    before = set(home.rglob("*"))

    def write_half(path, data):
        path.write_text("half")
        raise OSError(28, os.strerror(28))

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Path, "write_bytes", write_half)
        fill()
    assert set(home.rglob("*")) == before and fill() == KEYS[4:]


def test_features_are_shared_replaced_and_pruned(home, base, tmp_path):
    folder = write_pictures(tmp_path / "pets", COLOURS, train=4, test=1)
    settings = base | {"method.name": "simplecil", "data.path": str(folder)}
    assert run(settings | {"data.train_per_class": 2})["images_extracted"] == 18
    assert run(settings | {"stream.tasks": 2})["images_extracted"] == 12
    assert run(settings | {"method.name": "er", "backbone.frozen": True})["images_extracted"] == 0
    status = (path := folder / "train/red/000.png").stat()
    Image.new("RGB", (16, 16), "red").save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run(settings)["images_extracted"] == 1
    [size] = [entry["bytes"] for entry in cache_entries() if entry["kind"] == "features"]
    assert prune(["features"]) == size and "runs" in {entry["kind"] for entry in cache_entries()}
    assert run(settings | {"seed": 1})["images_extracted"] == 30
