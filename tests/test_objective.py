import math

import pytest
import torch

from mtl_sed.core.batch import Outputs, Targets
from mtl_sed.training.objective import Consistency, LossSettings, Objective
from mtl_sed.training.weighting import TaskWeights, Weighting
from tests.factories import make_batch

FOCAL = LossSettings(gamma=0.625, zeta=1, weak_weight=1)


def random_logits(batch):
    return {
        task: Outputs(torch.randn_like(labels.frames).requires_grad_(), torch.randn_like(labels.clip).requires_grad_())
        for task, labels in batch.targets.items()
    }


@pytest.mark.parametrize(("p", "y"), [(0.2, 1), (0.9, 0), (0.6, 0.3)])
def test_focal_loss_follows_its_equation(p, y):
    expected = -((1 - p) ** 0.625) * y * math.log(p) - p * (1 - y) * math.log(1 - p)
    assert FOCAL.focal(torch.tensor(p).logit(), torch.tensor(y)).item() == pytest.approx(expected, rel=1e-5)


def test_focal_loss_without_exponents_is_cross_entropy():
    logits, targets = torch.linspace(-9, 9, 20), torch.linspace(1, 0, 20)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    torch.testing.assert_close(LossSettings(gamma=0, zeta=0, weak_weight=1).focal(logits, targets), expected)


def test_saturated_scores_have_finite_gradients():
    logits = torch.tensor([-200.0, 200, -200, 200], requires_grad=True)
    FOCAL.focal(logits, torch.tensor([0.0, 0, 1, 1])).sum().backward()
    assert logits.grad.tolist() == pytest.approx([0, 1, -1, 0])


@pytest.mark.parametrize(
    ("name", "alpha", "tasks", "expected"),
    [
        ("convex", 0.8, ["events", "acc"], {"events": 0.8, "acc": 0.2}),
        ("convex", 1, ["events", "acc"], {"events": 1}),
        ("convex", 0.6, ["events", "acc", "scene"], {"events": 0.6, "acc": 0.3, "scene": 0.1}),
        ("additive", 0.01, ["events", "scene"], {"events": 1, "scene": 0.01}),
        ("additive", 0, ["events", "scene"], {"events": 1}),
    ],
)
def test_weightings(name, alpha, tasks, expected):
    weighting = Weighting(name=name, alpha=alpha, auxiliary_shares={"acc": 3, "scene": 1})
    assert weighting.task_weights(tasks) == pytest.approx(expected)


def test_labels_reach_only_their_own_clips_wherever_those_stand_and_never_padding():
    batch = make_batch([2, 1, 0, 0], frames=6)
    batch.audible[3, 4:] = False
    logits = random_logits(batch)
    Objective(TaskWeights({"events": 1}), FOCAL)(batch, logits, {})["total"].backward()
    assert logits["events"].frames.grad.abs().sum(-1).bool().sum(1).tolist() == [0, 0, 6, 4]
    assert logits["events"].clip.grad.abs().sum(-1).bool().tolist() == [False, True, False, False]


def test_consistency_reaches_unlabelled_clips_and_a_batch_needs_no_labels():
    batch = make_batch([2, 2], frames=6)
    batch.audible[1, 4:] = False
    logits = random_logits(batch)
    wanted = {"events": random_logits(batch)["events"].probabilities(False)}
    consistency = Consistency({"events": logits["events"].probabilities(False)}, wanted, batch.audible, 2)
    losses = Objective(TaskWeights({"events": 1}), FOCAL)(batch, logits, {"consistency": consistency})
    losses["total"].backward()
    assert losses["total"] == 2 * losses["events/consistency"]
    assert logits["events"].frames.grad.abs().sum(-1).bool().sum(1).tolist() == [6, 4]


def test_weak_weight_scales_the_tags_term_alone():
    batch = make_batch([0, 1], frames=6)
    logits, lighter = random_logits(batch), FOCAL.model_copy(update={"weak_weight": 0.25})
    full, light = (Objective(TaskWeights({"events": 1}), loss)(batch, logits, {}) for loss in (FOCAL, lighter))
    torch.testing.assert_close(light["total"], full["events/frames"] + full["events/clip"] / 4)


def test_scene_loss_is_softmax_cross_entropy_of_labelled_clips():
    batch, logits = make_batch([0, 0, 2], frames=2), torch.randn(3, 4)
    known = torch.tensor([[True], [True], [False]]).expand(3, 4)
    batch.targets["scene"] = Targets(
        torch.zeros(3, 2, 4), torch.zeros(3, 2, 4).bool(), torch.eye(4)[[1, 3, 0]], known, True
    )
    loss = Objective(TaskWeights({"scene": 1}), FOCAL)(batch, {"scene": Outputs(None, logits)}, {})["total"]
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(logits[:2], torch.tensor([1, 3])))


def test_equation_9_as_written_is_12500_times_the_mean():
    batch = make_batch([0, 0], frames=500, bands=1)
    frames, clip = torch.ones(2, 500, 25), torch.zeros(2, 25)
    batch.targets["events"] = Targets(frames, frames.bool(), clip, clip.bool())
    logits, summed = random_logits(batch), FOCAL.model_copy(update={"sum_frames": True})
    mean, total = (Objective(TaskWeights({"events": 1}), loss)(batch, logits, {})["total"] for loss in (FOCAL, summed))
    torch.testing.assert_close(total, 12_500 * mean)


def test_soft_targets_count_only_in_the_frames_and_classes_that_are_known():
    batch = make_batch([0, 0], frames=6)
    targets, known = torch.rand(2, 6, 10), torch.rand(2, 6, 10) < 0.4
    batch.targets["events"] = batch.targets["events"]._replace(frames=targets, frames_known=known)
    logits, plain = random_logits(batch), LossSettings(gamma=0, zeta=0, weak_weight=1)
    loss = Objective(TaskWeights({"events": 1}), plain)(batch, logits, {})["total"]
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits["events"].frames[known], targets[known])
    torch.testing.assert_close(loss, expected)


def test_exclusive_classes_of_frames_have_a_softmax_cross_entropy():
    batch, counts = make_batch([0, 0], frames=6), torch.randint(4, (2, 6))
    batch.targets["acc"] = batch.targets["acc"]._replace(frames=torch.eye(4)[counts], is_exclusive=True)
    logits = random_logits(batch)
    loss = Objective(TaskWeights({"acc": 1}), FOCAL)(batch, logits, {})["total"]
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(logits["acc"].frames.mT, counts))
