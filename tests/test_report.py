import csv
import json
import re
import shutil
from dataclasses import replace

import pytest
from helpers import COLOURS, cli, toy_settings, write_pictures
from PIL import Image
from safetensors.torch import load_file, save_file

import icl_ray
from icl_ray.files import home
from icl_ray.reporting.frame import read_groups
from icl_ray.reporting.published import beside_published
from icl_ray.training import checkpoints

NAMES = ["<script>", "=1+1", "50%_a&b", "crème brûlée", "$x^$", "a|b"]


@pytest.fixture(scope="module")
def study(small_icl, base, tmp_path_factory):
    folder = write_pictures(
        tmp_path_factory.mktemp("odd") / "odd", dict(zip(NAMES, COLOURS.values(), strict=True)), 24, 8, 60
    )
    common = {"experiment": "<b>study</b>", "data.path": str(folder)}
    guesser = {"system2.model": "toy", "system2.backend": "toy_plugins:Guesser", "system2.rule": "paper"}
    cases = [small_icl | {"method.lambda": a, "method.delta": b} for a in (0, 0.1) for b in (0.1, 1)]
    cases += [cases[0] | {"seed": 1}, cases[0] | {"method.em": False}, cases[0] | {"data.train_per_class": 10}]
    cases += [cases[0] | guesser | {"system2.k": k} for k in (2, 3)]
    cases += [toy_settings(base, "lucir", epochs=1, cwd=weight) for weight in (0, 0.5)]
    cases += [base | {"method.name": "toy_plugins:Weak", "method.trouble": "raise"}]
    results = icl_ray.grid({"grid": {"case": cases}}, common, local=True)
    out = tmp_path_factory.mktemp("report")
    icl_ray.report("<b>study</b>", out)
    return results, out, folder


def test_only_seeds_are_averaged_and_failures_show(study):
    results, out, _ = study
    header, *rows = csv.reader((out / "tables/final.csv").open(encoding="utf-8-sig"))
    first, second = results[0]["class_il"], results[4]["class_il"]
    assert rows[0][3] == f"{(first + second) / 2:.2f} ± {abs(first - second) / 2**0.5:.2f} (2)"
    assert "10/all a class" in header[5] and rows[0][5] == f"{results[6]['class_il']:.2f} (1)"
    assert len(rows) == 10 and rows[-1][3] == "failed"
    assert "meant to fail" in (out / "tables/unfinished.md").read_text("utf-8")
    assert len(icl_ray.runs("<b>study</b>")) == len(results)


def test_every_kind_of_figure_is_written(study):
    kinds = {path.stem.rpartition("-")[0] for path in (study[1] / "figures").glob("*.pdf")}
    assert kinds >= {
        "matrix",
        "curve-class-il",
        "heat-map",
        "over-system2.k",
        "tsne-em",
        "tsne-no-em",
        "spectrum",
        "escalation",
    }


def test_class_names_stay_text(study):
    out = study[1]
    page, latex = ((out / name).read_text("utf-8") for name in ("index.html", "tables/classes.tex"))
    assert "<script" not in page and "&lt;script&gt;" in page and "<b>study" not in page
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)', page))
    assert r"50\%\_a\&b" in latex and r"\textless{}script" in latex
    assert "'=1+1" in {row[0] for row in csv.reader((out / "tables/classes.csv").open(encoding="utf-8-sig"))}


def test_published_numbers_are_set_beside_the_same_protocol_only(study):
    group = read_groups("<b>study</b>")[0]
    paper = {"protocol": "icl-paper", "data.title": "cifar100", "data.images": 60000, "stream.tasks": 10}
    paper |= {"method.preset": "paper", "method.buffer": 500, "method.batch_size": 10, "backbone.size": 224}
    paper |= {"backbone.name": "google/vit-base-patch16-224"}

    def beside(**changes):
        table = beside_published(
            [replace(group, entries=[replace(e, config=e.config | paper | changes) for e in group.entries])]
        )
        return table and [row[3] for row in table.rows if row[5]]

    assert beside() == ["80.67", "95.24"]
    assert beside(**{"method.epochs": 2}) == [] and beside(**{"data.train_per_class": 50}) is None


def test_predict_through_the_command_and_from_python(study):
    results, _, folder = study
    run = icl_ray.load(results[9]["run_id"])
    recorded = run.predictions()
    paths = [folder / name for name in recorded["image"]]
    answers, _ = cli("predict", results[9]["run_id"], *paths, "--json")
    assert [answer["prediction"] for answer in answers] == recorded["system1"].tolist()
    assert run.predict(Image.open(paths[0]))[0]["top"] == pytest.approx(answers[0]["top"], abs=1e-5)
    for arguments, message in [(["missing.png"], "cannot read missing.png"), ([paths[0], True], "no System 2")]:
        with pytest.raises(icl_ray.UserError, match=message):
            run.predict(*arguments)
    with pytest.raises(icl_ray.UserError, match="no finished run"):
        icl_ray.load("0" * 32)


def test_a_checkpoint_of_a_later_format_is_refused(study, tmp_path):
    shutil.copy((home() / study[0][0]["record"]["folder"]).parent / "checkpoint.safetensors", path := tmp_path / "c")
    assert len(checkpoints.read_note(path)["history"]) == 3
    save_file(load_file(path), tmp_path / "later", {"format": "2", "note": json.dumps({})})
    with pytest.raises(icl_ray.UserError, match="newer icl-ray"):
        checkpoints.read_note(tmp_path / "later")
