import math

import pytest
import torch
from helpers import Bench, changed, run, state
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.methods.buffers import BalancedReservoir
from icl_ray.methods.icl.losses import batch_weights, stabilisation_loss, vmf_loss

COSINES = torch.tensor([[0.5, -0.2, 0.9], [0.1, 0.95, -0.3], [0.6, -0.95, 0.0]])
LABELS = torch.tensor([0, 1, 0])  # class 2 is not in the batch


def test_vmf_loss_by_hand():
    by_hand = (math.log(1 + math.exp(-1.4)) + math.log(1 + math.exp(-1.7)) + math.log(1 + math.exp(-3.1))) / 3
    assert vmf_loss(COSINES, LABELS, batch_weights(LABELS, 3, once=True), kappa=2) == pytest.approx(by_hand)


@pytest.mark.parametrize(
    ("once", "by_hand"), [(True, (0.4 + 0.7) + (0 + 1.0) + (0.3 + 0)), (False, 1.1 + 2 * 1.0 + 0.3)]
)
def test_stabilisation_loss_by_hand(once, by_hand):
    assert stabilisation_loss(COSINES, LABELS, batch_weights(LABELS, 3, once), delta=0.1) == pytest.approx(by_hand / 3)


def test_gradients_are_those_of_equations_16_to_20():
    torch.manual_seed(0)
    query, values = (F.normalize(torch.randn(rows, 8)).requires_grad_() for rows in (1, 4))
    kappa, label = 1.5, torch.tensor([2])
    vmf_loss(query @ values.T, label, torch.ones(4), kappa).backward()
    p = (kappa * query @ values.T).softmax(1)[0].detach()
    torch.testing.assert_close(values.grad, kappa * (p - F.one_hot(label, 4)[0])[:, None] * query.detach())
    torch.testing.assert_close(query.grad[0], kappa * (p @ values - values[2]).detach())


@pytest.mark.parametrize("em", [True, False])
def test_old_value_memory_is_bit_identical_after_later_tasks(small_icl, tmp_path, em):
    bench = Bench(small_icl | {"method.em": em}, tmp_path).advance()
    drawn = bench.method.values().clone()
    bench.method.learn(bench.task)
    first = bench.method.values().clone()
    assert not torch.equal(first, drawn)
    assert torch.equal(bench.learn(2).method.values()[:2], first)


def test_value_memory_learns_only_in_the_e_steps(small_icl, tmp_path):
    bench = Bench(small_icl | {"method.e_steps": 1}, tmp_path).advance()
    bench.method.step(bench.batch)
    before = state(bench.method)
    bench.method.step(bench.batch)
    assert {name.split(".")[0] for name in changed(before, bench.method)} - {"buffer"} == {"queries"}


def test_each_class_share_shrinks_as_classes_arrive():
    buffer = BalancedReservoir(12)
    for classes, shares in [((0, 1), [6, 6]), ((2,), [4, 4, 4]), ((3, 4, 5), [2] * 6)]:
        labels = torch.tensor(classes).repeat(30)
        for part in labels.split(7):
            buffer.offer(Batch(x=part * 10, y=part))
        assert buffer.contents.y.bincount().tolist() == shares
        assert torch.equal(buffer.contents.x, buffer.contents.y * 10)


def test_replay_is_what_keeps_old_classes(small_icl):
    with_replay, without = (run(small_icl | {"method.buffer": size, "method.epochs": 5}) for size in (18, 0))
    assert with_replay["class_il"] >= 90 and without["class_il"] <= 70


def test_icl_plus_does_not_depend_on_the_split(base, tmp_path):
    settings = base | {"method.name": "icl-plus", "method.random_features": 64}
    one, three = (Bench(settings | {"stream.tasks": tasks}, tmp_path).learn(tasks).method for tasks in (1, 3))
    torch.testing.assert_close(one.memory.weights, three.memory.weights, atol=1e-3, rtol=1e-2)
