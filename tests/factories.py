"""Small inputs for tests."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch.utils._pytree import tree_map_only

from mtl_sed import SoundDataModule, load_config
from mtl_sed.core.batch import Batch, Targets
from mtl_sed.core.tasks import built_in_specs
from mtl_sed.datasets.desed import CLASSES, PARTS
from mtl_sed.datasets.tut import ANNOTATION_FOLDER, COLUMNS
from mtl_sed.io.tables import write_table
from mtl_sed.nn.network import Network

PROJECT = Path(__file__).parents[1]
DESED_DATA = PROJECT.parent / "shared" / "data" / "desed"
needs_desed_tables = pytest.mark.skipif(not DESED_DATA.is_dir(), reason="DESED's tables are not beside the checkout")
TUT_DATA = DESED_DATA.parent / "tut"
needs_tut_tables = pytest.mark.skipif(not TUT_DATA.is_dir(), reason="TUT's tables are not beside the checkout")
RECORDINGS = DESED_DATA.parent / "recordings"
needs_recordings = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recordings are not beside the checkout")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]

TINY_CORPUS = [
    "dataset.strong_clips=8",
    "dataset.weak_clips=4",
    "dataset.unlabelled_clips=4",
    "dataset.validation_clips=6",
    "dataset.test_clips=6",
]
TINY_BATCH = ["quotas.strong=2", "quotas.weak=1", "quotas.unlabelled=1", "trainer.enable_progress_bar=false"]


def make_config(*overrides):
    return load_config("run_dir=unused", *overrides)


def make_data(config):
    return SoundDataModule.from_config(config)


def make_network(*overrides, seed=0):
    """The paper's two-branch network, unless overridden."""
    torch.manual_seed(seed)
    settings = make_config("experiment=fdy_mtl", "dataset=synthetic", *overrides).model
    return Network(settings, built_in_specs({"events": CLASSES, "acc": "ABCD"}))


def make_batch(kinds, frames=156, bands=128, seed=0):
    """Random mels and labels. Kinds are 0 for strong, 1 for weak and 2 for unlabelled."""
    torch.manual_seed(seed)
    kinds = torch.tensor(kinds)
    targets = {
        task: Targets(
            (torch.rand(len(kinds), frames, classes) < 0.3).float() * (kinds == 0)[:, None, None],
            (kinds == 0)[:, None, None].repeat(1, frames, classes),
            (torch.rand(len(kinds), classes) < 0.3).float() * (kinds == 1)[:, None],
            (kinds == 1)[:, None].repeat(1, classes),
        )
        for task, classes in {"events": 10, "acc": 4}.items()
    }
    mels = (torch.randn(len(kinds), bands, 4 * frames + 2) + torch.randn(len(kinds), bands, 1)).exp()
    audible = torch.ones(len(kinds), frames, dtype=torch.bool)
    return Batch(mels, audible, kinds, targets, torch.arange(len(kinds)), 4, int((kinds == 2).sum()))


def on_tensors(function, batch):
    return tree_map_only(torch.Tensor, function, batch)


def write_noise(path, seconds=1.0, rate=16000, channels=1, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.random.default_rng(seed).uniform(-0.3, 0.3, (round(seconds * rate), channels)), rate)
    return path


def tones(seconds=10, seed=0, noise_seed=0):
    """Faint noise at 16 kHz with a tone of either class in each third, and those events as onset, offset, label."""
    rng, events = np.random.default_rng(seed), []
    time = np.arange(round(16000 * seconds)) / 16000
    audio = 0.003 * np.random.default_rng([1, noise_seed]).standard_normal(len(time))
    for third in range(3):
        onset, offset = ((third + rng.uniform([0.05, 0.6], [0.3, 0.8])) * seconds / 3).round(3).tolist()
        label = (seed + third) % 2
        audio += 0.2 * np.sin(2 * np.pi * (700, 2500)[label] * time) * ((onset <= time) & (time < offset))
        events.append((onset, offset, ("low", "high")[label]))
    return audio, events


def write_tones(folder, files, seconds):
    """Returns the rows of their table."""
    folder.mkdir(parents=True)
    rows = []
    for number in range(files):
        audio, events = tones(seconds, seed=number, noise_seed=number)
        soundfile.write(folder / f"f{number:02}.wav", audio, 16000)
        rows += [(f"f{number:02}.wav", *event) for event in events]
    return rows


def write_desed_part(root, name, filenames, seconds=1.0):
    """A table and its audio. Clip i holds class i, from 0.2 s to 0.8 s."""
    part = PARTS[name]
    labelled = [(file, CLASSES[index % len(CLASSES)]) for index, file in enumerate(filenames)]
    header, rows = {
        "strong": (["filename", "onset", "offset", "event_label"], [(f, 0.2, 0.8, label) for f, label in labelled]),
        "weak": (["filename", "event_labels"], labelled),
        "unlabelled": (["filename"], [(file,) for file in filenames]),
    }[part.kind]
    write_table(root / "metadata" / part.table, header, rows)
    for index, file in enumerate(filenames):
        write_noise(root / "audio" / part.folder / file, seconds, seed=index)


def youtube_names(prefix, count):
    return [f"Y{prefix}{index:0{11 - len(prefix)}}_0.000_10.000.wav" for index in range(count)]


def write_desed(root):
    for name, part in PARTS.items():
        names = youtube_names(name[:6], 10) if part.recorded else [f"{index}.wav" for index in range(10)]
        write_desed_part(root, name, names)
    return root


def write_tut(root, seconds=12.0):
    """Two scenes of eight recordings. Each file has one event, from 9 s to 11 s."""
    by_fold = {fold: [] for fold in range(1, 5)}
    for scene, label in (("home", "dishes"), ("street", "car")):
        for index in range(8):
            path = f"TUT-sound-events-2016-development/audio/{scene}/a{index:03}.wav"
            write_noise(root / path, seconds, rate=8000, seed=index)
            by_fold[index % 4 + 1].append((path, scene, 9, 11, label))
    for fold, rows in by_fold.items():
        others = [row for other in by_fold if other != fold for row in by_fold[other]]
        for side, table in (("development", others), ("evaluation", rows)):
            write_table(root / ANNOTATION_FOLDER / f"crossvaridation/meta_fold0{fold}_{side}.txt", COLUMNS, table)
    return root
