"""Starting a network from a trained one that has other classes or tasks."""

import torch
from torch import nn

from mtl_sed.nn.network import Network


@torch.no_grad()
def transfer(trained: Network, network: Network) -> list[str]:
    """Both have the same layers. Returns the main task's classes that are new, whose outputs stay as they are.

    A branch that the trained network lacks, such as ACC's, starts from one of the same kind.
    """
    network.scaling.load_state_dict(trained.scaling.state_dict())
    network.shared.load_state_dict(trained.shared.state_dict())
    new = {task: list(classes) for task, classes in network.classes.items()}
    for task, classes in network.classes.items():
        alike = [
            name for name, other in trained.tasks.items() if other.is_exclusive == network.tasks[task].is_exclusive
        ]
        if not alike:
            continue
        source = task if task in alike else alike[0]
        theirs, ours = trained.branches[source], network.branches[task]
        known = {label: row for row, label in enumerate(trained.classes[source])} if task != "acc" else {}
        state, fresh = theirs.state_dict(), ours.state_dict()
        for name in _class_tensors(ours):
            rows = [state[name][known[c]] if c in known else fresh[name][row] for row, c in enumerate(classes)]
            state[name] = torch.stack(rows)
        ours.load_state_dict(state)
        new[task] = [label for label in classes if label not in known]
    return new[network.main_task]


def _class_tensors(branch: nn.Module) -> list[str]:
    """Those with a row for each class: of the last layer of each of the head's classifiers."""
    linear = (
        name for name, layer in branch.named_modules() if isinstance(layer, nn.Linear) and name.startswith("head")
    )
    last = {name.split(".")[1]: name for name in linear}
    return [f"{name}.{tensor}" for name in last.values() for tensor in ("weight", "bias")]
