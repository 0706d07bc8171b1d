"""What a run writes down about its data as training starts."""

from pathlib import Path
from typing import Any

from mtl_sed.data.corpus import Corpus, labels_digest, recordings_of
from mtl_sed.data.module import SoundDataModule
from mtl_sed.files import replacing
from mtl_sed.grouping.settings import Groups
from mtl_sed.workflows.earlier_run import earlier_run, learnt_audio, learnt_recordings
from mtl_sed.workflows.preparation import Preparation


def record_start(prepared: Preparation, data: SoundDataModule, groups: Groups | None, pseudo: Path | None) -> None:
    """This is the first change to a folder that has progress, and comes once nothing can refuse the command."""
    run, corpus, earlier = prepared.run, data.corpus, earlier_run(prepared.config)
    if run.metrics.exists():
        run.set_results_aside()
    run.write_config(prepared.settings)
    if run.has_progress and run.read_record()["data"].get("sha256"):
        return
    if pseudo:
        with replacing(run.pseudo_labels) as draft:
            draft.write_bytes(pseudo.read_bytes())
    # Stage 2 learns from all that its tagger did.
    trained = (
        [c for s in prepared.usable.training for c in s.clips] if prepared.config.runs_stage1 else data.training.clips
    )
    audio = learnt_audio(earlier)
    if own := corpus.own_files:
        # A file whose sections lie on several sides is known by its sections' names alone.
        files = {clip.audio for clip in trained}
        validated, tested = ({clip.audio for clip in side.clips} for side in (corpus.validation, corpus.test))
        own.heard_in(validated - files - tested).save(run.validated_on)
        audio |= own.heard_in(files - validated - tested)
    if audio.sketches:
        audio.save(run.trained_on)
    prepared.inventory.save(run.inventory)
    record = {
        "sources": source_counts(corpus),
        "sha256": prepared.inventory.digest,
        "test_audio_sha256": prepared.inventory.test_audio_digest,
        "labels_sha256": labels_digest(clip for _, source in corpus.sources() for clip in source.clips),
        "test_labels_sha256": labels_digest(prepared.corpus.test.listed),  # before any cutting by the audio's length
        "training_recordings": sorted(recordings_of(trained) | learnt_recordings(earlier)),
    }
    run.write_record(record | ({"groups": groups} if groups else {}))


def source_counts(corpus: Corpus) -> list[dict[str, Any]]:
    return [
        {
            "split": split,
            "source": source.name,
            "listed": len(source.listed),
            "no audio": source.missing,
            "withheld": source.withheld,
            "usable": len(source.clips),
        }
        for split, source in corpus.sources()
    ]
