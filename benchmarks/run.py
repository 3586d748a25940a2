"""Time probeworks beside its peers and a plain script, after checking that their values agree."""

import argparse
import contextlib
from pathlib import Path

from costs import costs
from extraction import extraction, precision, streaming
from extractors import PEERS
from inputs import labelled_sentences
from interfaces import interfaces, one_text
from monitors import against_probelab, guarding
from studies import SIZES, against_plain, growth, shipped_study
from sweeps import sweeps
from traces import generation, long_traces

from probeworks.workflow.machine import hardware, usable_cores

PARTS = (
    "extraction",
    "streaming",
    "generation",
    "traces",
    "sweeps",
    "monitors",
    "guarding",
    "studies",
    "default",
    "paper",
    "growth",
    "interfaces",
    "one-text",
    "precision",
    "costs",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--models", nargs="+", default=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
parser.add_argument(
    "--sentences", nargs="+", default=[], help="headerless files of text and 0 or 1 (default: speeches)"
)
parser.add_argument("--requests", type=Path, help="the folder of config/monitor.yaml's data, as a third concept")
parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES), help="for studies and interfaces")
parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="for extraction")
parser.add_argument("--released", type=Path, help="a Python that has 0.1.0 installed, to time its default study too")
parser.add_argument("--folder", type=Path, default=Path("results/benchmarks"), help="for scratch files and the peers")
arguments = parser.parse_args()

paths, folder = [str(Path(path).resolve()) for path in arguments.sentences], arguments.folder.resolve()
requests = arguments.requests and arguments.requests.resolve()
released = arguments.released and arguments.released.absolute()
folder.mkdir(parents=True, exist_ok=True)
with contextlib.chdir(folder):
    sentences = labelled_sentences(paths)
    tables = {
        "extraction": (
            row for name in arguments.models for row in extraction(name, sentences, folder / "peers", arguments.peers)
        ),
        "streaming": (row for name in arguments.models for row in streaming(name, sentences)),
        "generation": (row for name in arguments.models for row in generation(name, sentences)),
        "traces": long_traces(arguments.models[-1], sentences),
        "sweeps": sweeps(arguments.models[0]),
        "monitors": against_probelab(arguments.models[0], requests, folder / "peers"),
        "guarding": (row for name in arguments.models for row in guarding(name, sentences)),
        "studies": (row for name in arguments.models for row in against_plain(name, sentences, arguments.sizes)),
        "default": shipped_study("config.yaml", released),
        "paper": shipped_study("paper.yaml"),
        "interfaces": interfaces(sentences, arguments.sizes),
        "one-text": (row for name in arguments.models for row in one_text(name, sentences)),
        "precision": (row for name in arguments.models for row in precision(name, sentences)),
        "costs": costs(),
        "growth": (row for name in arguments.models for row in growth(name, sentences)),
    }
    print(f"{usable_cores()} cores of {hardware()}")
    for part in arguments.parts:
        for number, row in enumerate(tables[part]):
            if not number:
                print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
            print(f"| {' | '.join(row.values())} |", flush=True)
