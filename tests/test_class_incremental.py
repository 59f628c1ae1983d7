"""Invariants of DyTox, CwD, SSRE, their hosts and their comparators."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import Bench, changed, plan, state, toy_settings
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.methods.losses import decorrelation
from icl_ray.methods.lucir import margin_ranking
from icl_ray.methods.podnet import pooled
from icl_ray.reporting.insight import spectrum
from icl_ray.training.checkpoints import parameter_count


@pytest.fixture
def bench(base, tmp_path):
    return lambda name, **changes: Bench(toy_settings(base, name, **{"epochs": 1} | changes), tmp_path)


def phases(it):
    """Learn the next task. Returns, for each call of `fit`, the tensors that it changed and the labels that it saw."""
    found = []

    def fit(examples, *arguments, **options):
        before = state(it.method)
        it.task.fit(examples, *arguments, **options)
        found.append((changed(before, it.method), examples.labels))

    it.advance().method.learn(replace(it.task, fit=fit))
    return found


def touches(names, *prefixes):
    return [any(name.startswith(prefix) for name in names) for prefix in prefixes]


def test_dytox_has_the_published_size_on_cifar100(pictures):
    learner = plan({"method.name": "dytox", "data.path": str(pictures)}).training.learner
    assert (
        parameter_count(replace(learner, setup=replace(learner.setup, task_sizes=(10,) * 10)).build(10)) == 10_733_584
    )


def test_dytox_tokens_are_independent_and_its_phases_freeze_the_right_parts(bench):
    it = bench("dytox", finetune_epochs=1).learn()
    (main, _), (tuning, _) = phases(it)
    parts = ("net.backbone.encoder", "net.backbone.tokens.0", "net.head.0")
    assert touches(main, *parts) == [True, False, False] and touches(tuning, *parts) == [False, True, True]
    batch, before = it.batch, it.method.scores(it.batch)
    torch.testing.assert_close(it.advance().method.scores(batch)[:, :4], before)
    it.method.net.backbone.tokens[1].data.normal_()
    assert (it.method.scores(batch)[:, :4] - before).abs().amax(0).gt(1e-5).tolist() == [False, False, True, True]


def test_cwd_equals_its_definition_and_the_eigenvalue_identity():
    features, labels = torch.randn(11, 8, generator=torch.manual_seed(0)), torch.tensor([0] * 6 + [1] * 4 + [2])
    total = 0
    for label, count in ((0, 6), (1, 4)):
        correlation = F.normalize(features)[labels == label].T.corrcoef()
        spread = (torch.linalg.eigvalsh(correlation) - 1).square().sum()
        torch.testing.assert_close(spread, correlation.square().sum() - 8)
        total += (count - 1) ** 2 * spread / (8 * 7)
    torch.testing.assert_close(decorrelation(features, labels, 4), total / 10)
    assert decorrelation(features[:3], torch.arange(3), 3) == 0
    assert decorrelation(features[:2], labels[:2], 1) == pytest.approx(0.5, abs=1e-3)
    alpha = spectrum(features.numpy(), labels.numpy())
    assert (
        (np.diff(alpha) > -1e-6).all() and (alpha >= np.arange(1, 9) / 8 - 1e-6).all() and alpha[-1] == pytest.approx(1)
    )


@pytest.mark.parametrize("host", ["lucir", "podnet", "aanet", "er"])
def test_cwd_acts_in_the_first_task_only(bench, host):
    it = bench(host, cwd=0.5, augment=[]).advance()
    assert it.method.objective(it.batch) > it.method.loss(it.batch)
    it.method.learn(it.task)
    it.advance()
    losses = [torch.manual_seed(0) and function(it.batch) for function in (it.method.objective, it.method.loss)]
    assert losses[0] == losses[1]


@pytest.mark.parametrize("adapter", ["1x1", "1x1-bn", "3x3"])
def test_ssres_folding_and_fusion_leave_outputs_unchanged(bench, adapter):
    it = bench("ssre", adapter=adapter).learn()
    method, batch = it.method, it.batch
    features = method.embed(batch)
    it.advance()
    size = parameter_count(method)
    method.expand()
    torch.testing.assert_close(method.eval().embed(batch), features, atol=1e-4, rtol=1e-4)
    method.loss(it.batch).backward()
    for name, parameter in method.net.backbone.named_parameters():
        assert (parameter.grad is not None) == (".side." in name or ".norm." in name)
        if parameter.grad is not None:
            assert parameter.grad.isfinite().all()
            parameter.data.normal_(std=0.05)
    method.train().embed(batch)
    expanded = method.eval().embed(batch)
    method.fuse()
    torch.testing.assert_close(method.embed(batch), expanded, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(expanded, features) and parameter_count(method) == size


def test_lucir(bench):
    it = bench("lucir", lambda_=5).learn(2)
    [(moved, _)] = phases(it)
    assert touches(moved, "net.head.blocks.0", "net.head.blocks.2") == [False, True]
    assert it.method.distillation_weight == pytest.approx(5 * 2**0.5)
    cosines = torch.tensor([[0.9, 0.6, 0.5, -1], [0, 0.9, 0.9, 0.9]])
    assert margin_ranking(cosines, torch.tensor([0, 1]), 1, 0.5) == pytest.approx(0.15)
    assert margin_ranking(cosines, torch.tensor([1, 2]), 1, 0.5) == 0


def test_podnet(bench):
    maps = torch.randn(2, 3, 4, 4)
    torch.testing.assert_close(pooled(-3 * maps), pooled(maps))
    assert not torch.allclose(pooled(maps.flip(2)), pooled(maps))
    assert torch.equal(pooled(torch.eye(2)[None, None]), pooled(1 - torch.eye(2)[None, None]))
    assert phases(bench("podnet").learn())[1][0] == {"net.head.blocks.0", "net.head.blocks.1"}


def test_aanet(bench):
    it = bench("aanet").learn()
    batch, features = it.batch, it.method.embed(it.batch)
    it.advance().method.net.backbone.mixing.data.uniform_()
    torch.testing.assert_close(it.method.embed(batch), features)
    it.method.learn(it.task)
    size = parameter_count(it.method.net.backbone)
    [(moved, _)] = phases(it)
    assert not any(name.endswith("original") for name in moved) and any(name.endswith("0.scale") for name in moved)
    assert "net.backbone.mixing" in moved and parameter_count(it.method.net.backbone) == size


def test_bic_corrects_two_numbers_on_a_balanced_hold_out(bench):
    it = bench("bic").learn()
    _, (moved, labels) = phases(it)
    assert moved == {"net.head.correction"} and labels.bincount().tolist() == [1] * 4
    assert len((it.method.buffer.contents + it.method.held_out.contents).x.unique(dim=0)) == 4 * (30 // 4)


def test_wa(bench):
    method = bench("wa").learn(2).method
    old, new = (weight.clone() for weight in method.net.head.parameters())
    torch.testing.assert_close(old.norm(dim=1).mean(), new.norm(dim=1).mean())
    method.net.head.blocks[1].weight.data *= 3
    method.align()
    assert torch.equal(method.net.head.blocks[0].weight, old) and new.min() >= 0
    torch.testing.assert_close(method.net.head.blocks[1].weight, new)


def test_der(bench):
    it = bench("der").learn()
    (main, _), (tuning, labels) = phases(it)
    assert touches(main, "net.backbone.0", "net.backbone.1") == [False, True] and tuning == {"net.head.weight"}
    assert it.method.embed(it.batch).shape[1] == 2 * 128 and len(labels.bincount().unique()) == 1


def test_pass(bench):
    it = bench("pass").learn()
    method, radius = it.method, it.method.radius
    scores = it.learn().method.scores(it.batch)
    method.net.head.blocks[0].weight.data[1:4].normal_()
    assert method.radius == radius and torch.equal(method.scores(Batch(x=it.batch.x)), scores)
    noise = method.pseudo_features(torch.ones(20_000).long()) - method.prototypes[1]
    assert noise.std() == pytest.approx(radius, rel=0.02) and noise.mean().abs() < radius / 50


def test_eeil(bench):
    it = bench("eeil").learn()
    logits, teacher = torch.randn(2, 5, 4)
    shifted = logits + torch.tensor([7.0, 7, 0, 0])
    torch.testing.assert_close(it.method.distilled(shifted, teacher, 2), it.method.distilled(logits, teacher, 2))
    _, (moved, labels) = phases(it)
    assert "net.backbone.network.conv1.weight" in moved and labels.bincount().tolist() == [4] * 4
