"""The TUT development sets: with the events-and-scenes paper's annotation and folds, or with their own."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Clip, Event, merge_overlaps
from mtl_sed.core.settings import AbsolutePath
from mtl_sed.datasets.corpus import Channel, Corpus, CorpusReader, Source
from mtl_sed.io.annotations import Vocabulary, row_events
from mtl_sed.io.tables import read_table

ANNOTATION_FOLDER = "metadata_SEDandASC01"
COLUMNS = ("path", "scene_label", "event_start_time", "event_end_time", "event_label")
VALIDATION_SHARE = 0.1
EXCERPT = re.compile(r"_\d+_\d+$")  # a099_120_150 is 30 s of the recording a099


class Tut(CorpusReader):
    name: Literal["tut"]
    root: AbsolutePath
    annotation: Annotated[Literal["joint", "2016", "2017"], BeforeValidator(str)]
    fold: Annotated[int, Field(ge=1, le=4)]
    channel: Channel

    def read(self, cache_dir: Path) -> Corpus:
        audio_root, tables = self._joint_tables() if self.annotation == "joint" else self._own_tables()
        vocabularies = Vocabulary(), Vocabulary()
        training, test = (
            Source.of(f"fold {self.fold} {side}", "strong", self._files(audio_root, paths, *vocabularies))
            for side, paths in zip(("training", "test"), tables, strict=True)
        )
        files = training.listed + test.listed
        return Corpus(
            tuple(sorted({event.label for file in files for event in file.events or ()})),
            (training,),
            training.held_out(VALIDATION_SHARE),
            test,
            scene_classes=tuple(sorted({file.scene for file in files if file.scene})),
            long_files=True,
        )

    def _joint_tables(self) -> tuple[Path, list[list[Path]]]:
        folder = self.root / ANNOTATION_FOLDER / "crossvaridation"  # sic
        if not folder.is_dir():
            raise UserError(
                f"dataset.root={self.root} has no {folder.relative_to(self.root)}; `mtl-sed download tut` fetches it. "
                "For one TUT Sound Events set alone, add dataset.annotation=2016 or 2017"
            )
        return self.root, [[folder / f"meta_fold0{self.fold}_{side}.txt"] for side in ("development", "evaluation")]

    def _own_tables(self) -> tuple[Path, list[list[Path]]]:
        """Return the audio's root folder, and the set's own training and test tables, one of each for each scene."""
        folder = self.root / f"TUT-sound-events-{self.annotation}-development"
        folder = folder if folder.is_dir() else self.root
        setup = folder / "evaluation_setup"
        if not (training := sorted(setup.glob(f"*_fold{self.fold}_train.txt"))):
            raise UserError(
                f"dataset.root={self.root} holds no TUT-sound-events-{self.annotation}-development/evaluation_setup"
            )
        return folder, [training, [path.with_name(path.name.replace("_train.", "_evaluate.")) for path in training]]

    def _files(
        self, audio_root: Path, tables: list[Path], vocabulary: Vocabulary, scene_names: Vocabulary
    ) -> list[Clip]:
        events: dict[PurePosixPath, list[Event]] = defaultdict(list)
        scenes: dict[PurePosixPath, str] = {}
        for path in tables:
            table = read_table(path, COLUMNS, has_header=self.annotation == "joint")
            rows = zip(table.cells(*COLUMNS[:2]), row_events(table, COLUMNS[2:], vocabulary), strict=True)
            for (line, (filename, scene)), event in rows:
                file, scene = PurePosixPath(filename.replace("\\", "/")), scene_names.resolve(table, line, scene)
                if scenes.setdefault(file, scene) != scene:
                    raise table.error(line, f"{file} has the scene {scenes[file]} on an earlier line")
                events[file] += filter(None, [event])
        return [
            Clip(
                f"{scene}-{file.name}",
                audio_root / file,
                recording=f"{scene}/{EXCERPT.sub('', file.stem)}",
                events=merge_overlaps(events[file] or _own_annotation(audio_root, file, vocabulary)),
                scene=scene,
                channel=self.channel,
            )
            for file, scene in sorted(scenes.items())
        ]


def _own_annotation(audio_root: Path, file: PurePosixPath, vocabulary: Vocabulary) -> list[Event]:
    """Read the events in meta/SCENE/NAME.ann, for a fold that lists its files without them."""
    path = audio_root / "meta" / file.parent.name / f"{file.stem}.ann"
    if not path.is_file():
        return []
    # 2017's rows start with the audio's path, and 2016's with the onset.
    names_its_audio = file.name.encode() in path.read_bytes()
    table = read_table(path, COLUMNS if names_its_audio else COLUMNS[2:], has_header=False)
    return list(filter(None, row_events(table, COLUMNS[2:], vocabulary)))
