"""Invariants of the ICL paper's baselines and of the frozen-feature references."""

from collections import Counter

import pytest
import torch
from helpers import Bench, changed, plan, state, toy_settings
from torch.nn import functional as F

import icl_ray
from icl_ray.data.examples import Batch
from icl_ray.job import execute
from icl_ray.methods.agem import project
from icl_ray.methods.base import trainable
from icl_ray.methods.buffers import Reservoir
from icl_ray.methods.cvt.method import focal_contrastive
from icl_ray.methods.exemplars import herd
from icl_ray.methods.fecam import shrunk_correlation
from icl_ray.methods.gradient import flat
from icl_ray.methods.losses import distillation
from icl_ray.methods.ridge import Ridge
from icl_ray.methods.scommer import Winners
from icl_ray.models.attachments import Prefixed
from icl_ray.models.features import AdaptedFeatures
from icl_ray.progress import READING, SCORING, STEPS


@pytest.fixture
def bench(base, tmp_path):
    return lambda name, **changes: Bench(toy_settings(base, name, **{"epochs": 1} | changes), tmp_path)


def sgd(method, lr=0.1):
    return torch.optim.SGD(trainable(method), lr)


@pytest.mark.parametrize(
    ("name", "off"),
    [("ewc", {"lambda_": 0}), ("si", {"c": 0, "clip": None}), ("er", {"buffer": 0}), ("agem", {"buffer": 0})],
)
def test_with_its_protection_off_a_method_is_finetune(bench, name, off):
    assert not changed(state(bench("finetune", lr=0.03).learn(2).method), bench(name, lr=0.03, **off).learn(2).method)


def test_ewc(bench):
    it = bench("ewc", gamma=0.5).learn()
    method, first, before = it.method, it.method.fisher.clone(), state(it.method)
    assert first.min() >= 0 and method.penalty() == 0
    assert torch.equal(method.information(it.task.train), first) and not changed(before, method)
    it.learn()
    torch.testing.assert_close(method.fisher, 0.5 * first + method.information(it.task.train))
    method.anchor = method.anchor - 0.1
    torch.testing.assert_close(
        flat(torch.autograd.grad(method.penalty(), trainable(method))), 2 * 10 * method.fisher * 0.1
    )


def test_si(bench):
    it = bench("si", clip=None, augment=[]).advance()
    gradient = flat(torch.autograd.grad(it.method.loss(it.batch), trainable(it.method)))
    it.method.step(it.batch, sgd(it.method))
    torch.testing.assert_close(it.method.credit, 0.1 * gradient.square())
    it.method.learn(it.task)
    assert (
        not it.method.credit.any()
        and it.method.importance.min() >= 0
        and torch.equal(it.method.anchor, it.method.weights())
    )


def test_lwf(bench):
    student = torch.randn(4, 5, requires_grad=True)
    (loss := distillation(student, student.detach()[:, :3])).backward()
    assert loss > 0 and student.grad.abs().max() < 1e-7 and not student.grad[:, 3:].any()
    it = bench("lwf").learn().advance()
    teacher = state(it.method.teacher)
    it.method.learn(it.task)
    assert not changed(teacher, it.method.teacher)


def test_a_reservoir_keeps_every_item_equally_often():
    torch.manual_seed(0)
    kept = Counter()
    for _ in range(600):
        buffer = Reservoir(5)
        for part in torch.arange(20).split(3):
            buffer.offer(Batch(y=part))
            assert len(buffer) == min(5, part[-1] + 1)
        kept.update(buffer.contents.y.tolist())
    assert all(abs(kept[item] / 600 - 0.25) < 0.06 for item in range(20))


def test_derpp_stores_raw_images_and_the_logits_of_that_moment(bench):
    it = bench("derpp", buffer=24, augment=[]).advance()
    logits = it.method.net(it.batch.x).detach()
    for _ in range(2):
        it.method.step(Batch(it.batch), sgd(it.method))
    first = it.method.buffer.contents.take(slice(12))
    assert first.x.dtype == torch.uint8 and torch.equal(first.x, it.batch.x)
    assert torch.equal(first["logits"], logits) and not first["logits"].requires_grad


def test_agem(bench):
    reference = torch.tensor([0.0, 1])
    assert project(torch.tensor([1.0, -1]), reference).tolist() == [1, 0]
    assert (
        project(torch.tensor([1.0, 2]), reference).tolist()
        == project(torch.tensor([1.0, 2]), 0 * reference).tolist()
        == [1, 2]
    )
    assert len(bench("agem", buffer=20).learn(2).method.buffer) == 2 * (20 // 3)


def test_herding_and_icarl(bench):
    features = F.normalize(torch.randn(30, 6, generator=torch.manual_seed(0)))
    order = herd(features, 10).tolist()
    for step in range(10):
        gaps = (features.mean(0) - (features + features[order[:step]].sum(0)) / (step + 1)).norm(dim=1)
        assert order[step] == next(row for row in gaps.argsort().tolist() if row not in order[:step])
    it = bench("icarl").learn()
    first = it.method.buffer.contents
    later, scores = it.learn().method.buffer.contents, it.method.scores(it.batch)
    assert later.y.bincount().tolist() == [4] * 4 and torch.equal(later.x[later.y == 1], first.x[first.y == 1][:4])
    it.method.net.head.blocks[0].reset_parameters()
    assert torch.equal(it.method.scores(it.batch), scores)


def test_cvt(bench):
    it = bench("cvt", contrast=0.1).advance()
    it.method.buffer.offer(it.batch)
    it.method.train().loss(it.batch).backward()
    assert it.method.focuses.grad[:2].any() and not it.method.focuses.grad[2:].any()
    torch.testing.assert_close(
        it.method.net.backbone.parts[3].attention(torch.randn(2, 16, 8, 8)).sum(3), torch.ones(2, 2, 64)
    )
    points, labels = F.normalize(torch.randn(4, 3)), torch.tensor([0, 0, 1, 1])
    logs = (points @ points.T / 0.07).fill_diagonal_(-torch.inf).log_softmax(1)
    torch.testing.assert_close(focal_contrastive(points, labels, 0), -logs[range(4), [1, 0, 3, 2]].mean() / 1.01)


def test_scommer(bench):
    assert [int((Winners(share)(torch.rand(1, 512, 2, 2)).sum((2, 3)) > 0).sum()) for share in (0.8, 0.9)] == [409, 460]
    method = (it := bench("scommer", update_rate=0)).method
    before = flat(method.long_term.parameters())
    counts = it.learn().method.counts.clone()
    method.scores(it.batch)
    assert torch.equal(flat(method.long_term.parameters()), before) and torch.equal(method.counts, counts)
    assert method.heterogeneous.min() == pytest.approx(torch.e**-5) and method.semantic.max() == pytest.approx(
        1 - torch.e**-3
    )


@pytest.mark.parametrize("look_ahead", [0, 0.5])
def test_dualnets_slow_phase_reads_no_label_and_spares_the_fast_network(bench, look_ahead):
    it = bench("dualnet", look_ahead=look_ahead).advance()
    before = state(it.method)
    it.method.slow_round(Batch(x=it.batch.x))
    moved = changed(before, it.method)
    assert bool(moved) == bool(look_ahead) and all(
        name.startswith(("net.backbone.slow", "projector")) for name in moved
    )


def test_bimecos_long_term_network_learns_by_gradient_too(bench):
    it = bench("bimeco", keep=1).learn()
    before = state(it.method.net)
    assert "backbone.network.conv1.weight" in changed(before, it.learn().method.net)


def test_l2p(bench):
    it = bench("l2p", pull=0, chosen=2).learn().advance()
    before = state(it.method.net.backbone)
    it.method.train().loss(it.batch).backward()
    head = it.method.net.head.weight.grad
    assert it.method.prompts.grad.flatten(1).any(1).sum() == 2 and not it.method.keys.grad.any()
    assert head.any(1).tolist() == [False, False, True, True, False, False]
    it.method.learn(it.task)
    assert not changed(before, it.method.net.backbone)
    assert sum(p.numel() for p in trainable(it.method)) == 10 * 5 * 24 + 10 * 24 + 25 * 6


def test_dualprompt(bench):
    it = bench("dualprompt").learn().advance()
    method, before, order = it.method, state(it.method), torch.randperm(12)
    assert torch.equal(*method.experts)
    method.learn(it.task)
    assert changed(before, method) == {"general", "experts.1", "keys.1", "net.head.weight", "net.head.bias"}
    torch.testing.assert_close(method.scores(it.batch.take(order)), method.scores(it.batch)[order])
    with Prefixed([torch.empty(12, 2, 0, 24)] * 5):
        empty = method.net.backbone.output(it.batch.x)
    assert torch.equal(empty, method.net.backbone.output(it.batch.x))


@pytest.mark.parametrize(("name", "fixed"), [("simplecil", {}), ("fecam", {}), ("ranpac", {"method.penalty": 100})])
def test_statistics_do_not_depend_on_the_split(base, tmp_path, name, fixed):
    one, three = (Bench(toy_settings(base, name) | fixed | {"stream.tasks": n}, tmp_path).learn(n) for n in (1, 3))
    torch.testing.assert_close(one.method.scores(one.batch), three.method.scores(one.batch), atol=2e-3, rtol=1e-3)


def test_running_sums_equal_one_ridge_fit():
    x, labels, ridge = torch.randn(60, 1100), torch.arange(60) // 15, Ridge(1100, torch.device("cpu"))
    ridge.add(x[:30], labels[:30], 2), ridge.add(x[30:], labels[30:], 4), ridge.solve(50)
    torch.testing.assert_close(
        ridge.weights, torch.linalg.solve(x.T @ x + 50 * torch.eye(1100), x.T @ F.one_hot(labels).float())
    )


def test_a_fresh_adapter_changes_nothing_and_learns_on_the_first_task_only(bench):
    plain, it = bench("ranpac").advance(), bench("ranpac", adapter="adapter").advance()
    torch.testing.assert_close(it.method.embed(it.batch), plain.method.embed(plain.batch))
    fresh = state(it.method)
    it.method.learn(it.task)
    adapted = state(it.method)
    assert {name.split(".")[0] for name in changed(fresh, it.method)} == {"adapters"} and not changed(
        adapted, it.learn().method
    )


@pytest.mark.parametrize(("name", "adapter"), [("ranpac", "ssf"), ("icl-plus", "adapter")])
def test_adapted_tokens_are_stored_under_the_adapters_weights(bench, name, adapter, home):
    both = [bench(name, adapter=adapter, epochs=epochs).learn() for epochs in (1, 2)]
    tokens = [it.method.tokens(it.batch) for it in both]
    assert not torch.allclose(*tokens, atol=1e-4)
    for it, stored in zip(both, tokens, strict=True):
        torch.testing.assert_close(stored, it.method.backbone.tokens(it.batch.x, "mean"))


@pytest.mark.parametrize("name", ["ranpac", "icl-plus"])
def test_another_width_finds_the_adapted_tokens_stored(base, name, home, monkeypatch):
    def run(width):
        return icl_ray.run(toy_settings(base, name, adapter="adapter", epochs=1, random_features=width), local=True)

    first = run(64)
    monkeypatch.setattr(AdaptedFeatures, "_compute", None)
    assert run(32)["bytes_carried"] < first["bytes_carried"]


def test_all_the_images_reuse_the_adapter_and_the_tokens_of_a_subset(base, home):
    settings, told = toy_settings(base, "icl-plus", adapter="adapter", epochs=1, batch_size=4), {}
    execute(plan(settings | {"data.train_per_class": 10}))
    [store] = (home / "features").iterdir()
    execute(plan(settings | {"method.adapter_per_class": 10}), progress=lambda stage, *work: told.update({stage: work}))
    assert list((home / "features").iterdir()) == [store]
    assert (told[STEPS], told[READING]) == ((5, 5), (48, 48)) and SCORING in told
    execute(plan(settings))
    assert len(list((home / "features").iterdir())) == 2


def test_fecams_correlation_is_invertible_with_few_images():
    correlation = shrunk_correlation(torch.randn(3, 20), 1, 0)
    torch.testing.assert_close(correlation.diagonal(), torch.ones(20).double())
    assert torch.linalg.eigvalsh(correlation).min() > 0.05
