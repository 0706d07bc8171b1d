"""A user's tasks, losses, weightings, augmentations, optimisers and readers, and the examples that show them."""

import importlib
import json
import linecache
import runpy
import shutil
import signal
import sys

import pytest
import soundfile
import torch

from mtl_sed import Detector, MultiTaskSystem, UserError, load_config, train
from mtl_sed.distributed.stopping import Stopped
from mtl_sed.reporting.curves import read_curves
from tests.factories import PROJECT, TINY_BATCH, make_config, make_data, tones
from tests.processes import TINY, assert_same_run, checkpoint, finish, start
from tests.test_training import at_step, tiny

pytestmark = pytest.mark.usefixtures("quick_scoring")

COUNT = ["tasks=[events,count]", "+task.count._target_=examples.count.Count"]
ALL_EXAMPLES = [
    *COUNT,
    "+loss.terms.dice._target_=examples.dice.Dice",
    "+augment.gain._target_=examples.gain.RandomGain",
    "+weighting._target_=examples.random_weights.RandomWeights",
    "+optimizer._target_=torch.optim.SGD",
    "+optimizer.momentum=0.9",
]
HEADER = "import numpy as np\nimport torch\nfrom torch import nn\nfrom mtl_sed import Clip, Event, Task\n"


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Writes mine.py in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        (tmp_path / "mine.py").write_text(HEADER + source)
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()
        linecache.clearcache()

    yield write
    sys.modules.pop("mine", None)


@pytest.mark.slow
def test_the_examples_train_together_resume_bit_for_bit_and_leave_a_model_that_needs_no_trust(tmp_path, monkeypatch):
    overrides = [*ALL_EXAMPLES, "trainer.max_steps=6", "trainer.log_every_n_steps=1", "trainer.accelerator=cpu"]
    metrics = train(tiny(tmp_path / "whole", *overrides))
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        at_step(patch, 2, lambda _: signal.raise_signal(signal.SIGTERM))
        train(tiny(tmp_path / "stopped", *overrides))
    train(tiny(tmp_path / "stopped", *overrides))
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")
    assert {"train/loss/count", "train/loss/dice", "validation/student/count_f1"} < set(
        read_curves(tmp_path / "whole/logs")
    )
    assert 0 < metrics["count_f1_macro"] <= metrics["count_f1"] <= 1
    assert checkpoint(tmp_path / "whole")["optimizer_states"][0]["param_groups"][0]["momentum"] == 0.9
    assert list(Detector.load(tmp_path / "whole").network.tasks) == ["events"]
    last = tmp_path / "whole/checkpoints/last.ckpt"
    with pytest.raises(UserError, match=r"trust=\['examples', 'torch'\]"):
        MultiTaskSystem.load_from_checkpoint(last)
    assert (
        MultiTaskSystem.load_from_checkpoint(last, trust=["examples", "torch"]).student.classes["count"][-1]
        == "3 or more"
    )


@pytest.mark.slow
@pytest.mark.parametrize("override", ALL_EXAMPLES[2:5])
def test_each_part_changes_the_loss(override, tmp_path):
    def first_loss(*overrides):
        config = tiny(tmp_path, *overrides)
        data = make_data(config)
        return MultiTaskSystem.from_config(config, data).training_step(next(iter(data.train_dataloader())), 0)

    assert first_loss(override) == first_loss(override) != first_loss()


@pytest.mark.slow
def test_the_count_tasks_score_shows_that_it_learns(tmp_path):
    overrides = ["dataset.strong_clips=64", "dataset.test_clips=24", "quotas.strong=8", "alpha=0.5", "teacher=null"]
    untrained, trained = (
        train(make_config(*COUNT, *overrides, f"trainer.max_steps={steps}", f"run_dir={tmp_path}/{steps}"))
        for steps in (1, 100)
    )
    assert trained["count_f1"] > untrained["count_f1"] + 0.2


@pytest.mark.slow
def test_they_sweep_on_two_ranks_and_take_the_steps_of_one(tmp_path):
    arguments = [*TINY, *ALL_EXAMPLES, "model.head_dropout=0", "trainer.max_steps=3", "trainer.log_every_n_steps=1"]
    arguments += ["trainer.precision=32", "optimizer.ramp_epochs=0", "optimizer.lr=0.3", "+weighting.concentration=1"]
    sweep = start("train.py", "-m", *arguments, "+task.count.most=2,3", "trainer.devices=2", f"sweep_dir={tmp_path}/s")
    train(make_config(*arguments, "+task.count.most=3", f"run_dir={tmp_path}/alone"))
    assert "task.count.most=2" in finish(sweep)
    found, expected = (
        read_curves(tmp_path / run / "logs")["train/loss"] for run in ("s/demo_alpha0.8_seed1_most3", "alone")
    )
    assert found == pytest.approx(expected, rel=1e-4)


def test_soft_and_partly_unknown_targets_reach_the_batch(mine, tmp_path):
    mine("""
class Soft(Task):
    def __init__(self, event_classes):
        self.classes = event_classes[:2]
    def frame_target(self, clip, frames, frame_seconds):
        target = np.full((frames, 2), 0.25)
        target[5:, 1] = np.nan
        return target
""")
    data = make_data(tiny(tmp_path, "tasks=[events,soft]", "+task.soft._target_=mine.Soft"))
    labels = next(iter(data.train_dataloader())).targets["soft"]
    assert labels.frames_known.sum((0, 1)).tolist() == [4 * data.grid.frames, 4 * 5]
    assert torch.equal(labels.frames, 0.25 * labels.frames_known) and not labels.clip_known.any()


@pytest.mark.slow
def test_parameters_of_a_criterion_and_of_a_term_are_learnt(mine, tmp_path):
    mine("""
class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))
    def forward(self, logits, targets):
        return (self.scale * logits.sigmoid() - targets) ** 2
class Term(Scaled):
    def forward(self, logits, batch):
        return self.scale * logits["events"].clip.square().mean()
""")
    train(
        tiny("run", "+loss.criterion._target_=mine.Scaled", "+loss.terms.t._target_=mine.Term", "trainer.max_steps=2")
    )
    weights = checkpoint(tmp_path / "run")["state_dict"]
    assert weights["objective.criterion.scale"] != 1 != weights["objective.terms.0.scale"]


@pytest.mark.slow
def test_edited_code_is_another_run_but_comments_and_other_classes_are_not(mine, tmp_path):
    source = "DB = {}\nclass Gain:\n    def view(self, mels):\n        return mels * DB\n"
    overrides = [*TINY, "+augment.gain._target_=mine.Gain", "trainer.max_steps=1"]
    for text in (source.format(1), f"# A comment.\n{source.format(1)}class Other: pass\n", source.format(2)):
        mine(text)
        train(make_config(*overrides, "run_dir=null"))
    first, _ = sorted(tmp_path.glob("runs/*"), key=lambda run: (run / "metrics.json").stat().st_mtime)
    with pytest.raises(UserError, match=r"mine\.Gain had other code"):
        train(make_config(*overrides, f"run_dir={first}"))


@pytest.mark.slow
def test_a_model_whose_layers_were_edited_refuses_to_load(mine, tmp_path, command):
    source = 'class Context(nn.Module):\n    """{}"""\n    def forward(self, x):\n        return {}\n'
    mine(source.format("Old words.", "x"))
    train(tiny("run", "+model.sequence._target_=mine.Context", "trainer.max_steps=1"))
    mine(source.format("New words.", "(x)"))
    Detector.load("run", trust=["mine.py"])
    mine(source.format("New words.", "x.relu()"))
    with pytest.raises(UserError, match=r"mine\.Context has been edited since run/model was trained"):
        Detector.load("run", trust=["mine"])
    with pytest.raises(UserError, match=r"mine\.Context has been edited"):
        MultiTaskSystem.load_from_checkpoint("run/checkpoints/last.ckpt", trust=["mine"])


@pytest.mark.slow
def test_a_weighting_may_follow_the_networks_gradients_and_a_report_shows_each_tasks_score(mine, tmp_path, command):
    mine("""
class ByGradient(nn.Module):
    def __init__(self, weights, network):
        super().__init__()
        self.layer = network.shared[0]
    def forward(self, losses):
        slopes = [torch.autograd.grad(loss, self.layer.conv.weight, retain_graph=True)[0] for loss in losses.values()]
        return sum(loss / (slope.norm() + 1e-6) for loss, slope in zip(losses.values(), slopes))
""")
    command("train", *TINY, "+weighting._target_=mine.ByGradient", COUNT[1], "trainer.max_steps=2", "run_dir=run")
    assert "task.count is not trained. Add it with 'tasks=[events,count]'" in command.messages
    assert "acc_f1" in command("report", "run").replace("\\", "")


def test_a_loaded_config_takes_a_list_and_says_how_to_change_it():
    with pytest.raises(UserError, match="to change max_steps, call load_config again"):
        load_config(["experiment=demo", "alpha=0.5"]).trainer.max_steps = 12


TIME_FIRST = """
class Own(nn.LSTM):
    def __init__(self, features):
        super().__init__(features, 8)
    def forward(self, x):
        return super().forward(x)[0]
"""
TASK = ["tasks=[events,own]", "+task.own._target_=mine.Own"]
READER = ["dataset=reader", "dataset._target_=mine.Own"]
FRAMES = "class Own(Task):\n classes = ['a', 'b']\n def frame_target(self, clip, frames, seconds): return "
FORWARD = (
    "class Own(nn.Module):\n def __init__(self, weights=None): super().__init__()\n def forward(self, *given): return "
)
READ = "a = Clip('a', 'a.wav', 'a', events=())\nclass Own:\n def read(self): return "


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        ("", TASK, "mine.Own cannot be imported: module 'mine' has no attribute 'Own'"),
        ("", ["tasks=[events,own]"], r"there is no task own;.*\+task\.own\._target_"),
        ("", ["tasks=[events,train]", "+task.train._target_=mine.Own"], "task.train needs another name"),
        ("", ["+loss.terms.own._target_=Own"], "_target_=MODULE.CLASS"),
        ("class own: pass", TASK, r"Perhaps you meant mine\.own"),
        (TIME_FIRST, ["+model.sequence._target_=mine.Own"], "change the outputs for another.*batch_first=True"),
        ("class Own: pass", TASK, "mine.Own is not a subclass of Task"),
        ("class Own(Task): pass", TASK, "has no classes"),
        ("class Own(Task): classes = ['a']", TASK, "has no frame_target or clip_target"),
        (FRAMES + "None", [*TASK, "+task.own.size=3"], "cannot be made from size: got an unexpected keyword"),
        (FRAMES + "np.zeros((2, frames))", TASK, r"gave a target of shape \(2, 78\), and not \(78, 2\)"),
        (FRAMES + "np.full((frames, 2), 3)", TASK, "gave targets from 3 to 3"),
        (FRAMES + "None", TASK, "gives no training clip a target"),
        (FORWARD + "given[1].mels", ["+loss.terms.own._target_=mine.Own"], r"gave a Tensor of shape \(4, 48, 157\)"),
        (FORWARD + "torch.ones(())", ["+weighting._target_=mine.Own"], "gave a loss without a gradient"),
        (FORWARD + "given[0].mean()", ["+loss.criterion._target_=mine.Own"], "must not take their mean"),
        (FORWARD + "given[0].mels", ["+augment.own._target_=mine.Own"], "turned a Batch with.*into mels"),
        ("class Own: pass", ["+augment.own._target_=mine.Own"], "has neither view nor __call__"),
        ("def Own(params, lr): return 3", ["+optimizer._target_=mine.Own"], "is not a subclass of Optimizer"),
        ("", ["+optimizer.momentum=0.9"], "optimizer.momentum is not a setting"),
        ("class Own: pass", READER, "has no method read"),
        (READ + "{'train': [a]}", READER, "gave the keys train"),
        (READ + "dict(training=[a], validation=[a], test=[a])", READER, "gave these names more than once: a"),
        (READ + "dict(training=[3], validation=[a], test=[a])", READER, "gave a value of type int for training"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_part_that_breaks_its_protocol_is_told_how(source, overrides, message, mine):
    mine(source)
    settings = [*TINY_BATCH, "experiment=fdy"] if overrides is READER else TINY
    with pytest.raises(UserError, match=message):
        train(make_config(*settings, *overrides, "trainer.max_steps=1"))


@pytest.mark.slow
def test_the_reader_example_trains_and_is_scored_on_whole_files_and_again_only_with_trust(tmp_path, command):
    for number, side in enumerate(["training"] * 4 + ["validation", "test"]):
        audio, events = tones(14, number, number)
        (folder := tmp_path / "data" / side).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{number}.wav", audio, 16000)
        rows = [{"label": label, "start": onset, "end": offset} for onset, offset, label in events]
        if number:
            (folder / f"{number}.json").write_text(json.dumps(rows))
    reader = ["dataset=reader", "dataset._target_=examples.json_reader.JsonReader", f"dataset.root={tmp_path}/data"]
    output = command("train", "experiment=recommended", *reader, "trainer.max_steps=2", f"run_dir={tmp_path}/run")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert "psds1_exact" in output and "6 strong" not in output and metrics["clips_scored"] == 1
    assert (tmp_path / "run/test/reference.tsv").read_text().count("5.wav") == 3
    assert "2" in command("check", *reader, "plot=null")
    again = ["evaluate", tmp_path / "run", f"dataset.root={shutil.move(tmp_path / 'data', tmp_path / 'moved')}"]
    with pytest.raises(SystemExit, match="--trust examples"):
        command(*again)
    command(*again, "trust=[examples]", f"out={tmp_path}/out")
    assert json.loads((tmp_path / "out/metrics.json").read_text()) == pytest.approx(metrics)


@pytest.mark.slow
def test_the_notebook_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["notebook.py", *TINY, "trainer.max_epochs=1"])
    runpy.run_path(str(PROJECT / "examples/notebook.py"))
    assert "F1 of the ACC task" in capsys.readouterr().out
    assert Detector.load("model").network.classes.keys() == {"events", "boundaries", "scene"}
