"""The `mtl-sed` command. Each subcommand imports only what it needs."""

import argparse
import json
import sys
from pathlib import Path

from mtl_sed.commands.process import as_command
from mtl_sed.core.errors import UserError

STANDARD_INPUT = Path("-")
HYDRA_COMMANDS = {
    "train": "train, tune and score a model; takes Hydra overrides such as experiment=fdy_mtl alpha=0.8, and --device",
    "evaluate": "score a run again; takes RUN, overrides such as out=DIR, and --device",
    "check": "describe a dataset before training; takes dataset=NAME dataset.root=DIR and --json",
}


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    if command in HYDRA_COMMANDS:
        from mtl_sed.commands.hydra.apps import run_command

        return run_command(command, sys.argv[2:])
    with as_command():
        arguments = _parser().parse_args()
        arguments.action(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mtl-sed", description="Multi-task sound event detection.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in HYDRA_COMMANDS.items():
        commands.add_parser(name, help=summary)

    detect = commands.add_parser("detect", help="find the events in recordings of any length")
    detect.set_defaults(action=_detect)
    detect.add_argument("model", type=Path, metavar="MODEL", help="a run folder, or its model/")
    detect.add_argument(
        "audio", type=Path, nargs="+", metavar="AUDIO", help="a file, a folder to search, or - for samples on a pipe"
    )
    detect.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="a file, or a folder for Audacity or Raven (default: stdout)",
    )
    detect.add_argument(
        "--format", choices=["tsv", "json", "audacity", "raven"], help="default: tsv, or json for FILE.json"
    )
    detect.add_argument("--scores", type=Path, metavar="DIR", help="also write each file's frame scores, as for DCASE")
    detect.add_argument("--classes", action="append", metavar="A,B", help="report only these classes")
    detect.add_argument("--threshold", type=_fraction, help="one threshold for all classes (default: as tuned)")
    detect.add_argument(
        "--false-alarms", type=float, metavar="N", help="choose a threshold for at most N false alarms an hour"
    )
    detect.add_argument(
        "--channel", type=_channel, metavar="N", help="the channel to use, from 1, or mean (default: as in training)"
    )
    detect.add_argument("--resume", action="store_true", help="go on where the same command stopped")
    detect.add_argument("--rate", type=int, metavar="HZ", help="the sample rate of 16-bit mono audio on a pipe")
    detect.add_argument(
        "--delay",
        type=float,
        metavar="SECONDS",
        help="on a pipe, give each event this soon after its end; at least 1",
    )
    detect.add_argument("--plot", action="store_true", help="draw each file's spectrogram and events, beside FILE")
    detect.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU, if one works)")
    detect.add_argument("--float32", action="store_true", help="use float32 even on hardware that has bfloat16")
    detect.add_argument("--overwrite", action="store_true", help="replace earlier results")
    _add_trust(detect)

    ensemble = commands.add_parser("ensemble", help="average several runs into one model, and tune and score it")
    ensemble.set_defaults(action=_ensemble)
    ensemble.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="the first gives the validation and test sets"
    )
    ensemble.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    ensemble.add_argument("--device", default="auto", help="where to run a member that has another split")
    _add_trust(ensemble)

    export = commands.add_parser("export", help="write a model from waveform to scores as ONNX, and check it")
    export.set_defaults(action=_export)
    export.add_argument("run", type=Path, metavar="RUN", help="a run folder, or its model/")
    export.add_argument("--onnx", type=Path, required=True, metavar="FILE")
    export.add_argument("--device", default="cpu", help="where PyTorch runs the check: cpu, cuda, cuda:N or auto")
    export.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    _add_trust(export)

    score = commands.add_parser("score", help="score any system's detections or frame scores")
    score.set_defaults(action=_score)
    score.add_argument("--reference", type=Path, required=True, help="a file of labels, or a folder of them")
    score.add_argument("--durations", type=Path, help="table of filename, duration; PSDS needs it")
    output = score.add_mutually_exclusive_group(required=True)
    output.add_argument("--detections", type=Path, help="a table of events, or a folder with one for each threshold")
    output.add_argument("--scores", type=Path, help="a folder with a table of frame scores for each clip")
    score.add_argument("--threshold", type=_fraction, help="for the F1 scores of --scores (default: 0.5)")
    score.add_argument(
        "--extra-classes", nargs="+", default=[], metavar="CLASS", help="detected classes that the reference lacks"
    )
    _add_label_flags(score)
    score.add_argument("--json", action="store_true", help="print one JSON object in place of the tables")

    report = commands.add_parser("report", help="gather runs into Markdown, CSV and LaTeX tables and a plot")
    report.set_defaults(action=_report)
    report.add_argument("sweeps", type=Path, nargs="+", metavar="SWEEP", help="a run, or a folder of runs")
    report.add_argument(
        "--baseline", type=Path, nargs="+", default=[], metavar="SWEEP", help="compare every other run with these"
    )
    report.add_argument("--out", type=Path, help="where to write (default: report/ in the first SWEEP)")

    inspect = commands.add_parser("inspect", help="write a page on which to see and hear a run's mistakes")
    inspect.set_defaults(action=_inspect)
    inspect.add_argument("run", type=Path, metavar="RUN", help="a run's or an ensemble's folder")
    inspect.add_argument("--out", type=Path, required=True, metavar="FILE", help="the page, such as errors.html")
    inspect.add_argument("--side", choices=["test", "validation"], default="test", help="default: test")
    inspect.add_argument(
        "--clips", type=_count, metavar="N", help="how many training and unlabelled clips to go through (default: 500)"
    )
    inspect.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU, if one works)")
    inspect.add_argument("--overwrite", action="store_true", help="replace an earlier page")
    _add_trust(inspect)

    download = commands.add_parser("download", help="fetch and unpack a dataset's public archives")
    download.set_defaults(action=_download)
    download.add_argument("dataset", choices=["tut", "desed"])
    download.add_argument("folder", type=Path)
    return parser


def _add_label_flags(score: argparse.ArgumentParser) -> None:
    score.add_argument("--rename", nargs="+", metavar="OLD=NEW", help="rename classes, or give a table that does")
    score.add_argument("--ignore", nargs="+", metavar="LABEL", help="do not score the stretches with these labels")
    score.add_argument("--labelled", type=Path, metavar="FILE", help="a table of the only stretches that were labelled")
    score.add_argument("--sets", action="store_true", help="each entry of the reference's folder has its own classes")
    for side, prefix in (("the reference", "--"), ("the detections", "--detections-")):
        add = score.add_argument_group(f"reading {side}").add_argument
        add(f"{prefix}columns", nargs="+", metavar="ROLE", help="as in label=Call, or all in order: onset offset label")
        add(f"{prefix}milliseconds", action="store_true", help="times are in milliseconds, unless a header says")
        add(f"{prefix}encoding", metavar="NAME", help="the encoding, if not Unicode (default: Windows-1252)")
        add(f"{prefix}sheets", nargs="+", metavar="NAME", help="the sheets to read, if a workbook has several")
        add(f"{prefix}tiers", nargs="+", metavar="NAME", help="the tiers to read, if a file has several")
        add(f"{prefix}harden", action="store_true", help="keep soft labels over 0.5; count unknown time as empty")


def _add_trust(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--trust",
        type=lambda text: text.replace(",", " ").split(),
        action="extend",
        default=[],
        metavar="MODULE",
        help="let the model import its own classes from this module, which runs its code; repeat it, or use commas",
    )


def _fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of 0 or more")
    return int(text)


def _channel(text: str) -> int | str:
    if text != "mean" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is neither a channel's number nor mean")
    return text if text == "mean" else int(text)


def _detect(arguments: argparse.Namespace) -> None:
    if STANDARD_INPUT in arguments.audio:
        return _listen(arguments)
    if arguments.rate is not None or arguments.delay is not None:
        raise UserError("--rate and --delay are for samples on standard input, which - stands for; files need neither")
    from mtl_sed.commands.detect import detect

    detect(**{name: value for name, value in vars(arguments).items() if name not in ("action", "rate", "delay")})


def _listen(arguments: argparse.Namespace) -> None:
    from mtl_sed.commands.raw_input import raw_samples

    if len(arguments.audio) > 1 or arguments.scores or arguments.plot or arguments.resume or arguments.channel:
        raise UserError("a stream (-) cannot be combined with other audio, --scores, --plot, --resume or --channel")
    if arguments.rate is None or arguments.rate < 1:
        raise UserError("- reads bare 16-bit mono samples, so give their sample rate, as in --rate 16000")
    chunks = raw_samples()

    from mtl_sed.commands.detect import configured
    from mtl_sed.commands.listen import listen

    options = (getattr(arguments, name) for name in ("classes", "threshold", "false_alarms", "device", "trust"))
    detector, classes = configured(arguments.model, *options)
    stream = detector.stream(arguments.rate, delay=arguments.delay, classes=classes, float32=arguments.float32)
    listen(detector, stream, chunks, arguments.out, arguments.format, arguments.overwrite)


def _ensemble(arguments: argparse.Namespace) -> None:
    from mtl_sed.commands.ensemble import ensemble

    ensemble(arguments.runs, arguments.out, arguments.device, arguments.trust)


def _export(arguments: argparse.Namespace) -> None:
    from mtl_sed.commands.export import export

    export(arguments.run, arguments.onnx, arguments.overwrite, arguments.device, arguments.trust)


def _score(arguments: argparse.Namespace) -> None:
    from mtl_sed.commands.score import score_detections, score_frames
    from mtl_sed.io.label_flags import LabelFlags
    from mtl_sed.reporting.console import format_scores

    reference, durations, flags = arguments.reference, arguments.durations, LabelFlags.parse(vars(arguments))
    if arguments.scores:
        threshold = 0.5 if arguments.threshold is None else arguments.threshold
        card = score_frames(reference, durations, arguments.scores, threshold, flags)
    elif arguments.threshold is not None:
        raise UserError("--threshold is for --scores; detections have been thresholded already")
    else:
        card = score_detections(reference, durations, arguments.detections, arguments.extra_classes, flags)
    print(json.dumps(card.metrics, indent=2) if arguments.json else format_scores(card, card.metrics))


def _report(arguments: argparse.Namespace) -> None:
    from mtl_sed.commands.report import report

    report(arguments.sweeps, arguments.out, arguments.baseline)


def _inspect(arguments: argparse.Namespace) -> None:
    from mtl_sed.commands.inspect import inspect

    options = {name: getattr(arguments, name) for name in ("side", "clips", "device", "overwrite", "trust")}
    inspect(arguments.run, arguments.out, **options)


def _download(arguments: argparse.Namespace) -> None:
    from mtl_sed.commands.download import download

    download(arguments.dataset, arguments.folder)
