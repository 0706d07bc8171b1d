"""What a run writes down about its data as training starts."""

from pathlib import Path
from typing import Any

from mtl_sed.data.corpus import Corpus, labels_digest
from mtl_sed.data.exposure import Exposure
from mtl_sed.data.module import SoundDataModule
from mtl_sed.files import replacing
from mtl_sed.grouping.settings import Groups
from mtl_sed.workflows.earlier_run import earlier_run, exposures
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
    validated = [clip for side, source in corpus.sources() if side == "validation" for clip in source.clips]
    sections = [*corpus.validation.files, *corpus.test.files]
    trained_before, validated_before = exposures(earlier)
    training = Exposure.of(trained, corpus.own_files, sections) | trained_before
    training.save(run.trained_on)
    (Exposure.of(validated, corpus.own_files, corpus.test.files) | validated_before).save(run.validated_on)
    prepared.inventory.save(run.inventory)
    record = {
        "sources": source_counts(corpus),
        "sha256": prepared.inventory.digest,
        "test_audio_sha256": prepared.inventory.test_audio_digest,
        "labels_sha256": labels_digest(clip for _, source in corpus.sources() for clip in source.clips),
        "test_labels_sha256": labels_digest(prepared.corpus.test.listed),  # before any cutting by the audio's length
        "training_recordings": sorted(training.names),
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
