import pytest
import torch
from pytorch_lightning import Trainer

from benchmarks.evidence.data_sets import overrides_of
from benchmarks.evidence.questions import SYSTEMS
from mtl_sed import MultiTaskSystem
from mtl_sed.io.tables import write_table
from tests.factories import TINY_CORPUS, make_config, make_data


@pytest.mark.parametrize(("system", "task", "weight"), [("acc", "acc", 0.25), ("scenes", "scene", 0.1)])
def test_an_added_task_leaves_events_and_boundaries_at_equal_weights(system, task, weight):
    config = make_config("experiment=recommended", "dataset=synthetic", *SYSTEMS[system])
    assert config.task_weights == pytest.approx({"events": 1, "boundaries": 1, task: weight})


def start_of(system, seed=1):
    """The weights that the events' network starts with, and the augmented mels of its first two steps."""
    given = "experiment=recommended", "dataset=synthetic", *TINY_CORPUS, "quotas={strong:2,weak:0,unlabelled:0}"
    config = make_config(*given, *SYSTEMS[system], f"seed={seed}")
    system = MultiTaskSystem.from_config(config, data := make_data(config))
    weights, heard = [tensor.flatten() for tensor in system.student.keeping(["events"]).parameters()], []
    system.student.register_forward_pre_hook(lambda _, inputs: heard.append(inputs[0].clone()))
    Trainer(max_steps=2, limit_val_batches=0, barebones=True, accelerator="cpu").fit(system, data)
    return torch.cat(weights), torch.cat(heard)


@pytest.mark.slow
def test_both_sides_of_a_comparison_start_alike_and_hear_the_same_batches():
    baseline = start_of("recommended")
    for system in ("events_alone", "random_acc", "acc_on_one_block", "scenes", "learned"):
        assert list(map(torch.equal, start_of(system), baseline)) == [True, True], system
    assert not any(map(torch.equal, start_of("recommended", seed=2), baseline))


def test_a_tenth_of_the_labels_keeps_whole_recordings_and_every_held_out_file(tmp_path):
    files = {f"{take}_{part}.wav": take for take in range(24) for part in (1, 2)}
    sides = [(file, "train" if take < 20 else "test") for file, take in files.items()]
    write_table(tmp_path / "split.tsv", ["filename", "split"], sides)
    write_table(tmp_path / "recordings.tsv", ["filename", "recording"], files.items())
    write_table(tmp_path / "events.tsv", ["filename", "onset", "offset"], [(file, 0, 1) for file in files])
    thinned = tmp_path / "out/labels/birds/events.tsv"
    assert f"dataset.events='{thinned}'" in overrides_of("birds", tmp_path, "tenth", tmp_path / "out")
    kept = [files[line.split()[0]] for line in thinned.read_text().splitlines()[1:]]
    assert len(kept) == 12 and len(set(kept)) == 6 and set(kept) > {20, 21, 22, 23}
