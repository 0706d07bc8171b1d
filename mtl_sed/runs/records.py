"""What a run writes to its folder before it trains."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mtl_sed.core.errors import NEW_FOLDER, UserError
from mtl_sed.data.module import CorpusDataModule
from mtl_sed.datasets.copies.exposure import Exposure
from mtl_sed.datasets.corpus import Corpus, labels_digest
from mtl_sed.distributed import ranks
from mtl_sed.io.files import replacing, write_text
from mtl_sed.planning.choices import as_yaml
from mtl_sed.runs.earlier_run import earlier_runs, joint_exposures
from mtl_sed.runs.groups import RunGroups, save_groups
from mtl_sed.runs.plan import HEADING
from mtl_sed.runs.preparation import Preparation
from mtl_sed.runs.resuming import has_finished


@contextmanager
def claimed(prepared: Preparation) -> Iterator[None]:
    """Lock the run's folder on the first rank. Earlier progress is left untouched until training starts."""
    run = prepared.run

    def claim() -> None:
        run.require_no_other_files()
        held.enter_context(run.locked())
        if has_finished(prepared):
            raise UserError(f"{run.path} holds a finished run, which is never overwritten; {NEW_FOLDER}")
        if not run.has_progress:
            run.write_config(prepared.settings)

    with ExitStack() as held:
        ranks.on_first(claim)
        yield


def record_start(prepared: Preparation, data: CorpusDataModule, groups: RunGroups, pseudo: Path | None) -> None:
    """Record the run's config and data. Call it after all checks, as it is the first change to earlier progress."""
    run, corpus = prepared.run, data.corpus
    if run.metrics.exists():
        run.set_results_aside()
    run.write_config(prepared.settings)
    if run.has_progress and run.read_record()["data"].get("sha256"):
        return
    if pseudo:
        with replacing(run.pseudo_labels) as draft:
            draft.write_bytes(pseudo.read_bytes())
    # Through the pseudo-labels, stage 2 learns from every clip that its tagger trained on.
    trained = (
        [c for s in prepared.usable.training for c in s.clips] if prepared.config.runs_stage1 else data.training.clips
    )
    sections = [*corpus.validation.files, *corpus.test.files]
    trained_before, validated_before = joint_exposures(earlier_runs(prepared.config).values())
    training = Exposure.of(trained, corpus.own_files, sections) | trained_before
    training.save(run.trained_on)
    (Exposure.of(corpus.validated_clips, corpus.own_files, corpus.test.files) | validated_before).save(run.validated_on)
    prepared.inventory.save(run.inventory)
    record = {
        "sources": source_counts(corpus),
        "sha256": prepared.inventory.digest,
        "test_audio_sha256": prepared.inventory.test_audio_digest,
        "labels_sha256": labels_digest(clip for _, source in corpus.sources() for clip in source.clips),
        "test_labels_sha256": labels_digest(prepared.corpus.test.listed),  # before any cutting by the audio's length
        "training_recordings": sorted(training.names),
    }
    if prepared.plan:
        write_text(run.plan, HEADING + as_yaml(prepared.plan))
    save_groups(groups, prepared)
    run.write_record(record | ({"groups": groups.members} if groups.are_made else {}))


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
