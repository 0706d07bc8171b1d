"""One HTML file with a model's mistakes, the labels that it doubts, and the audio that it is least sure of."""

from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2

from mtl_sed.core.labels import Clip
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.detection.base import BaseDetector
from mtl_sed.inspection.cards import Card, card_of
from mtl_sed.inspection.findings import Case, Findings
from mtl_sed.inspection.mistakes import Kind
from mtl_sed.planning.excerpts import evenly
from mtl_sed.reporting.results import predict_files
from mtl_sed.scoring.collars import COLLAR_SECONDS, count_matches
from mtl_sed.scoring.reference import Evaluation

KINDS: dict[Kind, str] = {
    "missed": "A labelled event with no detection.",
    "false": "A detection that no labelled event accounts for. Another detection may have matched the label there.",
    "confused": "An event that is detected as another class.",
    "joined": "Several events that are detected as fewer.",
    "split": "An event that is detected in pieces.",
    "misplaced": "An event that is detected with an edge outside the collar.",
}
CASES_A_KIND, CASES_TO_LABEL, MOST_PAIRS = 5, 10, 20
SURVEYED_CLIPS = 500  # the most training clips to run the model on, and likewise unlabelled ones


class Survey(NamedTuple):
    cards: list[Card]
    heard: int
    clips: int


def inspection_page(
    title: str,
    side: str,
    detector: BaseDetector,
    evaluation: Evaluation,
    corpus: Corpus | None,
    has_sound: bool = True,
    most_clips: int = SURVEYED_CLIPS,
) -> str:
    """Render the page. `side` is "validation" or "test". Without the `corpus`, it shows only what the scores tell."""
    findings = Findings(evaluation.predictions, evaluation.reference, detector.post_processing)
    corpus = corpus and corpus.in_clips(detector.features.clip_seconds).without_leaks()

    def cards(cases: Iterable[Case], findings: Findings, clips: Sequence[Clip]) -> list[Card]:
        named = {clip.name: clip for clip in clips}
        return [card_of(case, findings, named.get(case.clip), detector.features, has_sound) for case in cases]

    def survey(kind: str) -> Survey | None:
        sources = [source for source in corpus.training if source.kind == kind] if corpus else []
        if not (clips := [clip for source in sources for clip in source.clips] if most_clips else []):
            return None
        heard = list({clip.name: clip for clip in evenly(clips, most_clips)}.values())
        found = Findings(*predict_files(detector, heard), detector.post_processing)
        cases = _doubted(found, heard) if kind == "strong" else _one_a_file(found.least_sure(), heard)
        return Survey(cards(cases, found, heard), len(heard), len(clips))

    source = corpus and getattr(corpus, side)
    scored = source.files or source.clips if source else ()
    collar = detector.post_processing.collar or COLLAR_SECONDS
    pairs = Counter((mistake.label, mistake.detected[0].label) for mistake in findings.of_kind("confused"))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        title=title,
        side=side,
        clips=len(evaluation.predictions.clips),
        collar=collar,
        counts=count_matches(findings.detections, findings.reference, collar),
        kinds=KINDS,
        by_class=Counter((mistake.label, mistake.kind) for mistake in findings.mistakes),
        by_kind=Counter(mistake.kind for mistake in findings.mistakes),
        pairs=pairs.most_common(MOST_PAIRS),
        worst={kind: cards(findings.worst(findings.of_kind(kind), CASES_A_KIND), findings, scored) for kind in KINDS},
        doubted=survey("strong"),
        unsure=survey("unlabelled"),
    )


def _doubted(findings: Findings, clips: Sequence[Clip]) -> list[Case]:
    """Return the cases whose labels may be wrong. Those at a clip's cut are skipped, as the event may be incomplete."""
    lengths = {clip.name: round(clip.end - clip.start, 6) for clip in clips if clip.end is not None}
    whole = [
        mistake
        for mistake in findings.of_kind("missed", "false", "confused")
        if mistake.clip not in lengths or 0 < mistake.span[0] < mistake.span[1] < lengths[mistake.clip]
    ]
    return findings.worst(whole, CASES_TO_LABEL)


def _one_a_file(cases: Sequence[Case], clips: Sequence[Clip]) -> list[Case]:
    audio = {clip.name: clip.audio for clip in clips}
    firsts = {audio[case.clip]: case for case in reversed(cases)}
    return [case for case in cases if firsts[audio[case.clip]] is case][:CASES_TO_LABEL]
