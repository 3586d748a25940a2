"""The `probeworks` command. Its imports are lazy, so that --help is instant."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import probeworks
from probeworks.common.errors import AlreadyReported, StudyError
lazy from probeworks.common.storage import write_atomic, write_json_lines
lazy from probeworks.frontend.watch import watch
lazy from probeworks.results.tables import table_text


def _init(arguments: argparse.Namespace) -> None:
    path = probeworks.init(arguments.data, arguments.output, model=arguments.model)
    print(f"Wrote {path}. Read it, then: probeworks check {path}")


def _check(arguments: argparse.Namespace) -> None:
    print(probeworks.check(arguments.study, set=arguments.set))


def _require_new(path: Path | None) -> None:
    if path and path.exists():
        raise StudyError(f"{path} exists already. Move it, or choose another name.")


def _tokens(arguments: argparse.Namespace) -> None:
    _require_new(arguments.output)
    lines = probeworks.tokens(arguments.study, set=arguments.set)
    write_json_lines(arguments.output, lines)
    print(f"Wrote {len(lines):,} sequences to {arguments.output}.")


def _run(arguments: argparse.Namespace) -> None:
    probeworks.run(
        arguments.study,
        set=arguments.set,
        cores=arguments.cores,
        profile=arguments.profile,
        keep_going=arguments.keep_going,
    )


def _report(arguments: argparse.Namespace) -> None:
    probeworks.build_report(arguments.results)


def _score(arguments: argparse.Namespace) -> None:
    _require_new(arguments.output)
    probe = probeworks.load_probe(arguments.probe, trust_code=arguments.trust_code)
    table = probeworks.score(
        probe, arguments.data, model=arguments.model, adapter=arguments.adapter, text=arguments.text
    )
    if arguments.output:
        write_atomic(arguments.output, table_text(table))
    else:
        sys.stdout.write(table_text(table))


def _calibrate(arguments: argparse.Namespace) -> None:
    probe = probeworks.load_probe(arguments.probe, trust_code=arguments.trust_code)
    options = {name: getattr(arguments, name) for name in ("fpr", "model", "adapter", "text")}
    thresholds = probeworks.calibrate(probe, arguments.data, save_to=arguments.output, **options).thresholds
    assert thresholds
    for band in thresholds.bands:
        print(
            f"{band.tokens:7,.0f} tokens: threshold {band.threshold:.3f}, false alarms {band.fpr:.1%} "
            f"[{band.low:.1%}, {band.high:.1%}] from {band.negatives:,} independent texts"
            + ", too few for the rate"
            * (band.fpr > thresholds.rate)
        )
    print(f"Wrote {arguments.output}.")


def _column(name: str) -> int | str:
    return int(name) if name.isdigit() else name


def _watch(arguments: argparse.Namespace) -> None:
    probe = probeworks.load_probe(arguments.probe, trust_code=arguments.trust_code)
    watch(probe, arguments.prompt, arguments.tokens, arguments.model, arguments.adapter, chat=arguments.chat)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="probeworks", description=probeworks.__doc__)
    parser.add_argument("--version", action="version", version=version("probeworks"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, does: str, example: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=does, description=does, epilog=f"example: probeworks {name} {example}")
        own.set_defaults(act=globals()[f"_{name}"])
        return own

    init = command("init", "write a study file from a data file's columns", "reviews.csv")
    init.add_argument("data", help="the labelled text")
    init.add_argument("-o", "--output", default="study.yaml", help="the study file to write (default: study.yaml)")
    init.add_argument("--model", help="a hub name or a folder (default: GPT-2, or SmolLM2 for chats)")
    check = command("check", "show what a study reads and would cost, without running it", "study.yaml")
    tokens = command("tokens", "list the token ids from which to make activations elsewhere", "study.yaml -o ids.jsonl")
    tokens.add_argument("-o", "--output", type=Path, required=True, help="a JSON Lines file to write")
    for each in (check, tokens):
        each.add_argument("study", help="the study file")
    run = command("run", "run a study, or whatever of it is out of date", "study.yaml --set stages=[audits]")
    run.add_argument("study", nargs="?", help="the study file (default: the example study of film reviews)")
    run.add_argument("--cores", type=int, help="default: all")
    run.add_argument("--profile", help="slurm, local, or the folder of a Snakemake profile")
    run.add_argument("-k", "--keep-going", action="store_true", help="if a stage fails, report on the rest")
    for each in (check, tokens, run):
        each.add_argument("--set", action="append", default=[], metavar="A.B=C", help="change a setting; repeatable")
    report = command("report", "rebuild the figures and documents from the tables", "results/reviews")
    report.add_argument("results", help="a folder that holds manifest.json and tables/")
    score = command("score", "apply a saved probe to new text", "results/reviews/probes/distilgpt2 new.csv")
    watch = command("watch", "colour tokens as they are generated", 'results/reviews/probes/distilgpt2 "This film is"')
    calibrate = command(
        "calibrate",
        "set a monitor's thresholds on your own traffic",
        "results/reviews/monitors/distilgpt2 ok.csv -o mine",
    )
    for each in (score, watch, calibrate):
        each.add_argument("probe", help="a probe's or a monitor's folder")
        each.add_argument("--model", help="the model's folder, if the probe was trained on a local one")
        each.add_argument("--adapter", help="the adapter's folder, if the study's model had a local one")
        each.add_argument("--trust-code", action="store_true", help="import the module that the probe's folder names")
    score.add_argument("data", help="a file of texts")
    calibrate.add_argument("data", help="a file of harmless texts")
    for each in (score, calibrate):
        each.add_argument("--text", type=_column, help="the column of text (default: as in the study)")
    calibrate.add_argument("--fpr", type=float, help="the false-alarm rate to hold (default: the monitor's)")
    calibrate.add_argument("-o", "--output", type=Path, required=True, help="a new folder for the monitor")
    score.add_argument("-o", "--output", type=Path, help="a CSV file to write (default: standard output)")
    watch.add_argument("prompt")
    watch.add_argument("--tokens", type=int, default=40, help="how many to generate (default: 40)")
    watch.add_argument("--chat", action="store_true", help="send the prompt as a user's turn")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        arguments.act(arguments)
    except AlreadyReported:
        return 1
    except (StudyError, OSError) as error:
        print(f"probeworks: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
