import functools
import hashlib
import http.server
import io
import json
import pickle
import shutil
import tarfile
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import COLOURS, write_pictures
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from icl_ray.data import named
from icl_ray.data.augment import _STEPS, augment
from icl_ray.data.datasets import DataSettings, open_catalog
from icl_ray.data.examples import Batch, Examples
from icl_ray.data.images import Catalog, decode, encode
from icl_ray.data.stream import StreamSettings, make_stream
from icl_ray.errors import UserError

GREY = Image.fromarray(np.arange(24, dtype=np.uint8).reshape(4, 6) * 10)


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def turned():
    (exif := Image.Exif())[0x0112] = 6
    return saved(GREY.rotate(90, expand=True), "PNG", exif=exif)


@pytest.mark.parametrize(
    "data",
    [
        saved(GREY, "PNG"),
        saved(GREY.convert("P"), "PNG"),
        saved(GREY.convert("RGBA"), "PNG"),
        saved(GREY.convert("CMYK"), "TIFF"),
        saved(GREY, "WEBP", lossless=True),
        saved(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "PNG"),
        turned(),
    ],
    ids=["grey", "palette", "alpha", "cmyk", "webp", "16-bit", "exif"],
)
def test_every_kind_of_picture_gives_the_same_pixels(data):
    assert np.array_equal(decode(data, ""), GREY.convert("RGB"))


def test_a_picture_past_the_limit_is_refused():
    with pytest.raises(UserError, match=r"huge.png is over the limit"):
        decode(saved(Image.new("1", (9000, 9000)), "PNG"), "huge.png")


@pytest.fixture
def folder(tmp_path):
    return write_pictures(tmp_path / "pets", dict(list(COLOURS.items())[:2]), train=5, test=2)


def contents(path, **settings):
    catalog = open_catalog(DataSettings(path=path, **settings))
    return catalog.class_names, catalog.labels.tolist(), catalog.is_test.tolist(), catalog.hashes.tolist()


def test_an_untidy_folder_equals_a_clean_one(folder, tmp_path):
    clean = contents(folder)
    (folder / "train").rename(folder / "Train")
    (folder / "test").rename(tmp_path / "linked")
    (folder / "val").symlink_to(tmp_path / "linked")
    (folder / "Train/blue/000.png").rename(folder / "Train/blue/000.JPG")
    (folder / "Train/blue/loop").symlink_to(folder / "Train/blue")
    shutil.copytree(folder / "Train/blue", folder / "Train/.ipynb_checkpoints", symlinks=True)
    for junk in (".DS_Store", "Train/blue/._001.png", "Train/blue/Thumbs.db", "Train/notes.txt"):
        (folder / junk).write_bytes(b"junk")
    assert contents(folder) == clean


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "train/blue/001.png").write_bytes(b"\x89PNG"), "blue/001.png is not a readable image"),
        (lambda root: [path.unlink() for path in (root / "train/cyan").iterdir()], "class 'cyan' is empty"),
        (lambda root: shutil.rmtree(root / "test/blue"), "class 'blue' is in only one of"),
        (lambda root: (root / "train/blue/9.png").symlink_to("gone"), "cannot read .*9.png"),
    ],
)
def test_what_is_wrong_with_a_folder_is_named(folder, spoil, message):
    contents(folder)
    spoil(folder)
    with pytest.raises(UserError, match=message):
        contents(folder)


def test_a_folder_without_a_split_keeps_copies_on_one_side(folder):
    (folder / "train/blue").rename(folder / "train/n01443537")
    (folder / "train/cyan").rename(folder / "train/train")
    for path in list(folder.glob("train/*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    names, _, is_test, hashes = contents(folder / "train")
    assert names == ["goldfish", "train"] and sum(is_test) == 4
    assert len(set(zip(hashes, is_test, strict=True))) == len(set(hashes))


def test_parquet_equals_the_same_pictures_in_folders(folder, tmp_path):
    features = {"info": {"features": {"fine_label": {"names": ["blue", "cyan"]}, "coarse_label": {"names": ["cold"]}}}}
    (tmp_path / "hub/data").mkdir(parents=True)
    for side in ("train", "test"):
        files = sorted(folder.glob(f"{side}/*/*.png"))
        rows = [
            {"img": {"bytes": f.read_bytes()}, "fine_label": int(f.parent.name == "cyan"), "coarse_label": 0}
            for f in files
        ]
        table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps(features)})
        pq.write_table(table, tmp_path / f"hub/data/{side}-00000-of-00001.parquet", row_group_size=3)
    assert contents(tmp_path / "hub") == contents(folder)
    assert contents(tmp_path / "hub", label_column="coarse_label")[0] == ["cold"]


@pytest.fixture
def served(tmp_path):
    """Serves files as a tar archive, and gives its address and checksum."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def serve(name, mode, files):
            with tarfile.open(tmp_path / name, mode) as archive:
                for path, data in files.items():
                    (entry := tarfile.TarInfo(path)).size = len(data)
                    archive.addfile(entry, io.BytesIO(data))
            return f"http://127.0.0.1:{server.server_port}/{name}", hashlib.md5(
                (tmp_path / name).read_bytes()
            ).hexdigest()

        yield serve
        server.shutdown()


def test_imagenet_r_is_checked_named_and_split(served, home, monkeypatch):
    files = {
        f"imagenet-r/{wnid}/{i}.jpg": encode(Image.new("L", (4, 4), 2 * i + j))
        for j, wnid in enumerate(("n01443537", "n01484850"))
        for i in range(10)
    }
    url, md5 = served("imagenet-r.tar", "w", files)
    monkeypatch.setattr(named, "IMAGENET_R_URL", url)
    with pytest.raises(UserError, match="corrupted"):
        open_catalog(DataSettings(name="imagenet-r"))
    monkeypatch.setattr(named, "IMAGENET_R_MD5", md5)
    catalog = open_catalog(DataSettings(name="ImageNet-R"))
    assert catalog.class_names == ["goldfish", "great white shark"]
    assert np.bincount(catalog.labels[catalog.is_test]).tolist() == [2, 2]


def test_cifar_is_downloaded_and_packed(served, home, monkeypatch):
    from torchvision.datasets import CIFAR100

    pixels = np.random.default_rng(0).integers(0, 256, (3, 3072), dtype=np.uint8)
    files = {
        "train": pickle.dumps({"data": pixels[:2], "fine_labels": [1, 0]}),
        "test": pickle.dumps({"data": pixels[2:], "fine_labels": [1]}),
        "meta": pickle.dumps({"fine_label_names": ["apple", "bee"]}),
    }
    sums = {name: hashlib.md5(data).hexdigest() for name, data in files.items()}
    url, md5 = served(
        CIFAR100.filename, "w:gz", {f"{CIFAR100.base_folder}/{name}": data for name, data in files.items()}
    )
    lists = {f"{side}_list": [[side, sums[side]]] for side in ("train", "test")}
    for name, value in {"url": url, "tgz_md5": md5, "meta": CIFAR100.meta | {"md5": sums["meta"]}, **lists}.items():
        monkeypatch.setattr(CIFAR100, name, value)
    catalog = open_catalog(DataSettings(name="CIFAR-100"))
    assert (catalog.class_names, catalog.labels.tolist()) == (["apple", "bee"], [1, 0, 1])
    assert catalog.is_test.tolist() == [False, False, True]
    assert np.array_equal(np.asarray(catalog.image(2)).transpose(2, 0, 1).ravel(), pixels[2])


def made_up(counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    is_test = np.concatenate([np.arange(count) < 2 for count in counts])
    names = np.arange(len(labels)).astype(str).astype(object)
    return Catalog([f"c{label}" for label in range(len(counts))], labels, is_test, names, names, bytes)


@given(st.lists(st.integers(4, 60), min_size=2, max_size=12), st.data(), st.booleans(), st.integers(0, 40))
def test_a_stream_partitions_its_images(counts, data, validation, calibration):
    catalog, tasks = made_up(counts), data.draw(st.integers(1, len(counts)))
    stream = make_stream(catalog, DataSettings(), StreamSettings(tasks=tasks, order="seeded"), validation, calibration)
    sizes, splits = [len(task) for task in stream.tasks], (stream.train, stream.test, stream.calibration)
    assert len(sizes) == tasks and sum(sizes) == len(counts) and max(sizes) - min(sizes) <= 1
    used = np.sort(np.concatenate([split.rows for split in splits]))
    assert np.array_equal(used, np.flatnonzero(~catalog.is_test | (not validation)))
    assert not catalog.is_test[np.concatenate([stream.train.rows, stream.calibration.rows])].any()
    assert len(stream.calibration) <= calibration
    for split in splits:
        assert np.array_equal(np.array(stream.order)[split.labels], catalog.labels[split.rows])


def test_published_order_large_first_task_and_nested_subsets():
    catalog, settings = made_up([12] * 100), StreamSettings(order="seeded", first_task=50, tasks=6)
    small, large = (make_stream(catalog, DataSettings(train_per_class=count), settings) for count in (3, 6))
    assert small.order[:5] == [68, 56, 78, 8, 23] and [len(task) for task in small.tasks] == [50] + [10] * 5
    assert set(small.train.rows) < set(large.train.rows)


def test_joined_examples_keep_the_order_asked_for():
    first, second = (Batch(x=values * 10, y=values) for values in torch.arange(6).split(3))
    assert (Examples.of(first) + second).take(torch.tensor([4, 0, 5, 2])).x.tolist() == [40, 0, 50, 20]


@pytest.mark.parametrize("step", _STEPS)
def test_each_image_gets_its_own_augmentation(step):
    torch.manual_seed(0)
    batch = torch.randint(256, (1, 3, 16, 16), dtype=torch.uint8).expand(32, -1, -1, -1)
    result = augment(batch, [step])
    assert result.shape == batch.shape and len(result.unique(dim=0)) > 1
    assert result.dtype == torch.uint8 or 0 <= result.min() <= result.max() <= 1.0001


def test_imagenet_subsets_and_tiny_imagenet_from_a_users_copy(tmp_path):
    data = encode(GREY)
    for path in (
        tmp_path / f"imagenet/{side}/c{label:03}/a.JPEG" for side in ("train", "val") for label in range(1000)
    ):
        path.parent.mkdir(parents=True)
        path.write_bytes(data)
    first, drawn = (contents(tmp_path / "imagenet", name=name)[0] for name in ("imagenet-100", "imagenet-100-1993"))
    assert first == [f"c{label:03}" for label in range(100)]
    assert len(drawn) == 100 and {"c054", "c007", "c894", "c512", "c126"} <= set(drawn)
    for name in ("train/a/images/a_0.JPEG", "train/b/images/b_0.JPEG", "val/images/val_0.JPEG"):
        (tmp_path / "tiny" / name).parent.mkdir(parents=True)
        (tmp_path / "tiny" / name).write_bytes(data)
    (tmp_path / "tiny/val/val_annotations.txt").write_text("val_0.JPEG\tb\t0\t0\t9\t9\n")
    assert contents(tmp_path / "tiny", name="tiny-imagenet")[:3] == (["a", "b"], [0, 1, 1], [False, False, True])
