"""Which of a job's ranks a process has to run, from what torchrun or SLURM has started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mtl_sed.core.errors import UserError


@dataclass(frozen=True)
class Place:
    node: int = 0
    local_rank: int = 0
    nodes: int = 1
    ranks_per_node: int = 1

    @property
    def rank(self) -> int:
        return self.node * self.ranks_per_node + self.local_rank

    @property
    def size(self) -> int:
        return self.nodes * self.ranks_per_node


_current = Place()


def current_place() -> Place:
    return _current


@contextmanager
def taking(place: Place) -> Iterator[None]:
    global _current
    _current = place
    try:
        yield
    finally:
        _current = Place()


def places_to_fill(nodes: int, ranks_per_node: int) -> list[Place]:
    """Return the ranks that this process must run: one if a launcher started a process per rank, else its node's."""
    env, size = os.environ, nodes * ranks_per_node
    wanted = f"trainer.devices={ranks_per_node} and trainer.num_nodes={nodes}"
    if "TORCHELASTIC_RUN_ID" in env:
        local, total = int(env["LOCAL_WORLD_SIZE"]), int(env["WORLD_SIZE"])
        if (local, total) != (ranks_per_node, size):
            raise UserError(f"torchrun's processes need trainer.devices={local} trainer.num_nodes={total // local}")
        return [Place(int(env["GROUP_RANK"]), int(env["LOCAL_RANK"]), nodes, ranks_per_node)]
    node = 0
    # An interactive shell is the only task that runs its commands, however many srun counts.
    tasks = 1 if "SLURM_PTY_PORT" in env else int(env.get("SLURM_STEP_NUM_TASKS", 1))
    if size > 1 and tasks > 1:
        node, local_rank, used = (int(env[f"SLURM_{name}"]) for name in ("NODEID", "LOCALID", "STEP_NUM_NODES"))
        if used != nodes or tasks not in (size, nodes) or local_rank >= tasks // nodes:
            raise UserError(f"{wanted} need {ranks_per_node} tasks on each node; srun has {tasks} on {used} nodes")
        if tasks == size:
            return [Place(node, local_rank, nodes, ranks_per_node)]
    elif nodes > 1:
        if not {"NODE_RANK", "MASTER_ADDR", "MASTER_PORT"} <= env.keys():
            raise UserError(f"{wanted} need srun, torchrun, or NODE_RANK, MASTER_ADDR and MASTER_PORT on each node")
        node = int(env["NODE_RANK"])
    return [Place(node, local_rank, nodes, ranks_per_node) for local_rank in range(ranks_per_node)]


def leads() -> bool:
    """Return whether this is the first of the copies of the command that a launcher has started."""
    return not any(int(os.environ.get(name, 0)) for name in ("RANK", "NODE_RANK", "SLURM_PROCID"))
