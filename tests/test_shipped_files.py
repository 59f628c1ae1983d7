"""The files that users copy: experiments, pools, cluster files, published numbers and the docs' examples."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from helpers import run

from icl_ray.cluster.service import read_serve_config
from icl_ray.config import method_keys
from icl_ray.methods.registry import method_paths
from icl_ray.reporting.published import _matches, published
from icl_ray.studies.axes import read_design
from icl_ray.studies.search import corners

ROOT = Path(__file__).parent.parent
EXPERIMENTS = sorted(ROOT.glob("experiments/*.yaml"))


def configs(path, laptop=False):
    design = read_design([path], laptop)
    points = [point | corner for point in design.points(list(design.axes)) for corner in corners(design.space) or [{}]]
    return list(filter(None, map(design.config, points)))


@pytest.mark.parametrize("path", EXPERIMENTS, ids=lambda path: path.stem)
def test_an_experiment_is_valid_and_scales_down(path):
    assert {config.experiment for config in configs(path)} == {path.stem}
    for config in configs(path, laptop=True):
        assert config.data.train_per_class == 20 and getattr(config.method, "epochs", 1) <= 2


def test_every_published_number_of_a_method_of_ours_has_a_run():
    ours = [config.flat() for path in EXPERIMENTS for config in configs(path) if config.seed == 0]
    for row in published():
        problem = (row["protocol"], row["dataset"], int(row["tasks"]))
        same = [flat for flat in ours if (flat["protocol"], flat["data.name"], flat["stream.tasks"]) == problem]
        assert not row["method"] or any(_matches(row, flat) for flat in same), row


@pytest.mark.parametrize("name", [path.stem for path in ROOT.glob("serve/*.yaml")])
def test_a_pool_preset_is_valid(name):
    assert read_serve_config(name).system2.device == ("cpu" if name == "cpu" else "cuda")


def test_cluster_files_pass_rays_schema_and_keep_authentication_on():
    import ray.autoscaler

    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    jsonschema.validate(config, json.loads((Path(ray.autoscaler.__file__).parent / "ray-schema.json").read_text()))
    assert (
        config["auth_mode"] == yaml.safe_load((ROOT / "deploy/kuberay.yaml").read_text())["spec"]["authOptions"]["mode"]
    )


def test_the_method_in_the_docs_runs(base, tmp_path, monkeypatch):
    (tmp_path / "my_method.py").write_text(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)[0]
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings = base | {"method.name": "my_method:AsymmetricReplay", "backbone.frozen": True, "method.epochs": 5}
    assert "method.weight" in method_keys(settings) and run(settings)["class_il"] > 80


def test_the_docs_list_every_method():
    assert set(re.findall(r"^\| `([a-z0-9-]+)` \|", (ROOT / "docs/methods.md").read_text(), re.M)) >= set(
        method_paths()
    )
