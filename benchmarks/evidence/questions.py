"""The comparisons. Each sets one system against another, with the same data, seeds and number of steps."""

from typing import NamedTuple

# Additive weights leave the events and the boundaries at 1 to 1, as in `recommended`, so only the new task differs.
# ACC gets a quarter of the events' weight, as at its paper's best alpha of 0.8.
WITH_ACC = ("tasks=[events,boundaries,acc]", "weighting=additive", "alpha=1.25", "weighting.auxiliary_shares.acc=0.25")
SYSTEMS = {  # what each changes in experiment=recommended
    "recommended": (),
    "events_alone": ("alpha=1",),
    "acc": WITH_ACC,
    "random_acc": (*WITH_ACC, "grouping=random"),
    "acc_on_one_block": ("tasks=[events,acc]", "alpha=0.8", "model.shared_blocks=1"),
    "scenes": (
        "tasks=[events,boundaries,scene]",
        "weighting=additive",
        "alpha=1.1",
        "weighting.auxiliary_shares.scene=0.1",
    ),
    "learned": ("weighting=learned",),
    "encoder": ("encoder=openai/whisper-tiny",),
}
RECORDINGS = ("finch", "cattle", "coughs", "birds", "lungs")
# The finch's validation score is 0.997 after 100 steps, so no task can add to it, and it would only narrow an interval.
UNSOLVED = ("cattle", "coughs", "birds", "lungs", "mixed_desed")
WITH_GROUPS = ("cattle", "birds", "lungs", "mixed_desed")  # The coughs are a single class.


class Question(NamedTuple):
    title: str
    system: str
    baseline: str
    data_sets: tuple[str, ...]
    labels: str = "all"  # or "tenth", for a tenth of the training recordings


QUESTIONS = {
    "boundaries": Question("Boundaries", "recommended", "events_alone", UNSOLVED),
    "acc": Question("ACC, automatic groups", "acc", "recommended", WITH_GROUPS),
    "random": Question("ACC, random groups", "random_acc", "recommended", WITH_GROUPS),
    "groups": Question("Automatic groups in place of random ones", "acc", "random_acc", WITH_GROUPS),
    "acc_tenth": Question("ACC, a tenth of the labels", "acc", "recommended", ("cattle", "birds", "lungs"), "tenth"),
    "one_block": Question("ACC, only the first block shared", "acc_on_one_block", "events_alone", WITH_GROUPS),
    "scenes": Question("Scenes", "scenes", "recommended", ("cattle", "mixed_tut")),
    "learned": Question("Learned weights", "learned", "recommended", UNSOLVED),
    "encoder": Question("Whisper tiny", "encoder", "recommended", RECORDINGS),
    "encoder_tenth": Question("Whisper tiny, a tenth of the labels", "encoder", "recommended", RECORDINGS, "tenth"),
}
