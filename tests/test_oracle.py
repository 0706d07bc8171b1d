"""The tuned network and loss against the textbook implementation."""

import pytest
import torch

from benchmarks.textbook import Textbook, task_loss
from mtl_sed.nn.fast import chunks
from mtl_sed.training.objective import Consistency, LossSettings, Objective
from mtl_sed.training.weighting import TaskWeights
from tests.factories import DEVICES, make_batch, make_network, on_tensors

NO_DROPOUT = ("model.conv_dropout=0", "model.head_dropout=0")


def in_textbook_layout(tensors):
    """Our parameters, buffers or gradients under the textbook's names and axes."""
    converted = {}
    for name, tensor in tensors.items():
        name = name.replace("shared.0", "shared").replace("pool.", "").replace("head.", "")
        if name.endswith("kernels"):
            name, tensor = name.replace("kernels", "convs.weight"), tensor.permute(0, 4, 3, 2, 1).flatten(0, 1)
        elif name.endswith("conv.weight"):
            tensor = tensor.transpose(2, 3)
        if not name.startswith("scaling"):
            converted[name] = tensor
    return converted


def make_pair(model, device, dtype):
    ours = make_network(f"model={model}", *NO_DROPOUT)
    with torch.no_grad():
        for name, parameter in ours.named_parameters():
            if "attention.3" in name:
                parameter.normal_(0, 20)  # far from an even mixture, in spite of the temperature
            elif "norm" in name:
                parameter += 0.3 * torch.randn_like(parameter)
    textbook = Textbook({"events": 10, "acc": 4}, dynamic=model == "fdy_crnn", dropout=0)
    textbook.load_state_dict(in_textbook_layout(ours.state_dict()))
    return ours.to(device, dtype), textbook.to(device, dtype)


def step_both(ours, textbook, device, autocast=False):
    """One loss and its gradients on each side, with a second batch's outputs standing in for the teacher."""
    batch, other = make_batch([0, 0, 1, 2], frames=9), make_batch([0, 0, 1, 2], frames=9, seed=1)
    batch = on_tensors(lambda tensor: tensor.to(device), batch)
    other = other.mels.to(device)
    # In torch 2.6, weights that are first cast without gradients would keep that cast.
    with torch.autocast(device, torch.bfloat16, enabled=autocast, cache_enabled=False):
        with torch.no_grad():
            taught = ours(other, batch.audible)
        logits = ours(batch.mels, batch.audible)
        wanted = ours.probabilities(taught)
        objective = Objective(
            TaskWeights({"events": 0.8, "acc": 0.2}), LossSettings(gamma=0.625, zeta=1, weak_weight=1)
        )
        loss = objective(batch, logits, {"teacher": Consistency(ours.probabilities(logits), wanted, batch.audible, 2)})[
            "total"
        ]
    loss.backward()

    with torch.no_grad():
        taught = textbook(ours.scaling(other)[:, 0])
    expected = textbook(ours.scaling(batch.mels)[:, 0])
    events, acc = (
        task_loss(expected[task], taught[task], targets.frames[:2], targets.clip[2:3], 2)
        for task, targets in batch.targets.items()
    )
    expected_loss = 0.8 * events + 0.2 * acc
    expected_loss.backward()
    outputs = {task: tuple(tensor.sigmoid() for tensor in pair) for task, pair in logits.items()}
    gradients = in_textbook_layout({name: parameter.grad for name, parameter in ours.named_parameters()})
    expected_gradients = {name: parameter.grad for name, parameter in textbook.named_parameters()}
    return (outputs, loss, gradients), (expected, expected_loss, expected_gradients)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("model", "chunk"), [("fdy_crnn", 1), ("fdy_crnn", 600_000), ("crnn", 600_000)])
@pytest.mark.slow
def test_outputs_loss_gradients_and_statistics_equal_the_textbooks(model, chunk, device, monkeypatch):
    monkeypatch.setattr(chunks, "CPU_CHUNK_ELEMENTS", chunk)
    ours, textbook = make_pair(model, device, torch.float64)
    torch.testing.assert_close(*step_both(ours, textbook, device), rtol=1e-7, atol=1e-10)
    statistics = {name: buffer for name, buffer in textbook.named_buffers() if "running" in name}
    ours_statistics = in_textbook_layout(dict(ours.named_buffers()))
    torch.testing.assert_close({name: ours_statistics[name] for name in statistics}, statistics)


@pytest.mark.slow
def test_evaluation_mode_equals_the_textbooks():
    ours, textbook = make_pair("fdy_crnn", "cpu", torch.float64)
    step_both(ours, textbook, "cpu")
    ours.zero_grad(), textbook.zero_grad()
    torch.testing.assert_close(*step_both(ours.eval(), textbook.eval(), "cpu"), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("autocast", "output_error", "gradient_error"), [(False, 1e-3, 5e-3), (True, 0.02, 0.1)])
def test_float32_and_bfloat16_stay_within_rounding(device, autocast, output_error, gradient_error):
    ours, textbook = make_pair("fdy_crnn", device, torch.float32)
    (outputs, _, gradients), (expected, _, expected_gradients) = step_both(ours, textbook, device, autocast)
    torch.testing.assert_close(outputs, expected, rtol=0, atol=output_error)
    found, wanted = (
        torch.cat([side[name].flatten() for name in gradients]) for side in (gradients, expected_gradients)
    )
    assert (found - wanted).norm() < gradient_error * wanted.norm()
