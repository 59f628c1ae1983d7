import subprocess
import sys

import pytest
from helpers import cli, plan

from icl_ray.config import make_config
from icl_ray.errors import UserError
from icl_ray.methods.registry import method_paths
from icl_ray.settings import gather

CLEAN = "method:\n  name: er\n  lr: 0.0001\nexperiment: 2024\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("0.0001", "1e-4").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(": er", ": ER").encode(),
        b"method: er\nmethod.lr: 1E-4\nexperiment: '2024'\nsystem2:\n",
    ],
)
def test_a_file_as_people_save_it(tmp_path, content):
    (tmp_path / "run.yaml").write_bytes(content)
    assert make_config(gather(tmp_path / "run.yaml")) == make_config(
        gather("method=er", "method.lr=1e-4", "experiment=2024")
    )


def test_a_duplicate_key_gives_its_line(tmp_path):
    (tmp_path / "run.yaml").write_text("seed: 1\nmethod:\n  lr: 1\n  lr: 2\n")
    with pytest.raises(UserError, match="line 4: duplicate key 'lr'"):
        gather(tmp_path / "run.yaml")


def test_a_tilde_is_the_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert make_config({"data.path": "~/pets"}).data.path == tmp_path / "pets"


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("method.kapa=2", "did you mean 'method.kappa'"),
        ("buffer=200", "did you mean 'method.buffer'"),
        ("method.name=dytocs", "did you mean 'dytox'"),
        ("method.preset=papr", "did you mean 'paper'"),
        ("data.name=cifar1000", "did you mean 'cifar100'"),
        ("method.buffer=-1", "method.buffer=-1: Input should be greater"),
        ("method.kappa=nan", "finite"),
        ("stream.tasks=7", "cannot split 6 classes"),
        ("stream.first_task=5", "cannot split 6 classes"),
        ("stream.order=[red, blu]", "did you mean 'blue'"),
        ("data.path=/no/such/place", "does not exist"),
        ("backbone.frozen=false", "icl needs backbone.frozen=true"),
        ("system2.url=http://me:secret@localhost/v1", "^system2.url: [^:]*OPENAI_API_KEY$"),
    ],
)
def test_a_mistake_is_named(base, word, message):
    with pytest.raises(UserError, match=message):
        plan(gather(base, word))


def test_the_command_refuses_in_one_line_before_ray_starts(home):
    out, err = cli("run", "stream.task=5", "--json", code=2)
    assert (out, err) == ("", "error: unknown setting 'stream.task'; did you mean 'stream.tasks'?\n")
    assert not (home / "ray").exists()


def test_help_imports_nothing_heavy():
    code = "import sys, icl_ray.cli; print({'torch', 'ray', 'mlflow', 'pandas', 'numpy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("name", method_paths())
def test_a_recorded_configuration_gives_itself_back(name):
    config = make_config({"method.name": name, "data.name": "cifar100"})
    assert make_config(config.flat()) == config


def test_identity_follows_what_changes_the_result(small_icl, pictures, tmp_path):
    (tmp_path / "elsewhere").symlink_to(pictures)
    with_system2 = small_icl | {"system2.model": "toy", "system2.backend": "toy_plugins:Colourist"}
    job = plan(with_system2)
    for same in ({"experiment": "other"}, {"resources.cpu": 2}, {"data.path": str(tmp_path / "elsewhere")}):
        assert plan(with_system2 | same).identity == job.identity
    for inference in ({"system2.k": 4}, {"system2.budget": 0.1}, {"system2.backend": "toy_plugins:Guesser"}):
        other = plan(with_system2 | inference)
        assert other.identity != job.identity and other.training.identity == job.training.identity
    for training in ({"seed": 1}, {"method.kappa": 3}, {"data.train_per_class": 20}, {"backbone.pooling": "cls"}):
        assert plan(with_system2 | training).training.identity != job.training.identity


def test_editing_what_a_plug_in_imports_changes_its_hash(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "method.py").write_text("from .constants import RATE\n")
    code = "from icl_ray.sources import source_hash; print(source_hash('mine.method'))"
    hashes = []
    for text in ("RATE = 1", "RATE = 1  # a comment", "RATE = 2"):
        (tmp_path / "mine" / "constants.py").write_text(text)
        hashes.append(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    assert hashes[0] == hashes[1] != hashes[2]
