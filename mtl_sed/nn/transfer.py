"""Starting a network from a trained one that has other classes or tasks."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mtl_sed.nn.network import Branch, Network


@torch.no_grad()
def transfer(trained: Network, network: Network) -> list[str]:
    """Copy the trained weights into a network with the same settings, and return the main task's new classes.

    The outputs for new classes keep their initial weights. A branch that the trained network lacks, such as ACC's,
    starts from a trained branch with the same kind of head.
    """
    network.scaling.load_state_dict(trained.scaling.state_dict())
    if network.joining and trained.joining:
        _load_what_fits(network.joining, trained.joining.state_dict())
    _load_what_fits(network.shared, trained.shared.state_dict())
    new = {name: list(classes) for name, classes in network.classes.items()}
    for name, task in network.tasks.items():
        ours = network.branches[name]
        assert isinstance(ours, Branch)
        alike = [other for other, branch in trained.branches.items() if type(branch.head) is type(ours.head)]
        if not alike:
            continue
        source = name if name in alike else alike[0]
        # An auxiliary task's classes mean something else than the trained ones, even where they have the same names.
        known = {label: row for row, label in enumerate(trained.classes[source])} if task.is_kept else {}
        state, fresh = trained.branches[source].state_dict(), ours.state_dict()
        for key in _class_tensors(ours):
            if (theirs := state.pop(key, None)) is not None and theirs.shape[1:] == fresh[key].shape[1:]:
                rows = [theirs[known[c]] if c in known else fresh[key][row] for row, c in enumerate(task.classes)]
                state[key] = torch.stack(rows)
        _load_what_fits(ours, state)
        new[name] = [label for label in task.classes if label not in known]
    return new[network.main_task]


def _class_tensors(branch: Branch) -> list[str]:
    """Return the names of the branch's tensors that have a row for each class."""
    layers = branch.head.class_layers()
    return [f"{name}.{key}" for name, layer in branch.named_modules() if layer in layers for key in layer.state_dict()]


def _load_what_fits(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load the tensors whose names and shapes fit. A user's own network may have other layers for other tasks."""
    fresh = module.state_dict()
    fitting = {key: state[key] for key in fresh if key in state and state[key].shape == fresh[key].shape}
    module.load_state_dict(fresh | fitting)
