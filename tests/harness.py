"""The real Snakemake on the real Snakefile, but with each script run in this process, where tests can reach it."""

import copy
import hashlib
import pickle
import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

from snakemake.cli import args_to_api, parse_args
from snakemake.executors.dryrun import Executor as DryRun
from snakemake.iocontainers import Snakemake
from snakemake.logging import logger
from snakemake.script import PythonScript

from probeworks.model import loading
from probeworks.model.loading import load_fetched
from probeworks.probing.families.logistic import Logistic
from probeworks.workflow.job import Job
from probeworks.workflow.places import WORKFLOW

_MODELS, _FITS = {}, {}
_fit_path = Logistic.fit_path


def _load_once(spec, facts):
    """A copy of a model that was loaded before, where each job would load its own."""
    key = spec.name, facts["digest"], facts.get("dtype", spec.dtype), spec.adapter, loading.choose_dtype
    if key not in _MODELS:
        _MODELS[key] = load_fetched(spec, facts)
    return replace(_MODELS[key], network=copy.deepcopy(_MODELS[key].network))


def _fit_once(learner, features, labels, grid, device=None):
    """Most studies here share their rows and model, and so most of their thousands of small fits."""
    key = hashlib.blake2b(pickle.dumps((learner.target, features, labels, list(grid)))).digest()
    if key not in _FITS:
        _FITS[key] = _fit_path(learner, features, labels, grid, device)
    return _FITS[key]


@cache
def _parse_once(*arguments):
    return parse_args(list(arguments))


def snakemake(*arguments, snakefile=WORKFLOW / "Snakefile"):
    """Takes Snakemake's command line. Returns the jobs that ran, as `rule/wildcard/...`, and the errors of any."""
    ran, errors = [], []

    def evaluate(script, edit=False):
        files = script.input, script.output, script.params, script.wildcards
        given = Snakemake(*files, script.threads, script.resources, script.log, {}, script.rulename, None)
        ran.append("/".join([script.rulename, *script.wildcards]))
        Path(script.log[0]).write_text("")
        try:
            runpy.run_path(script.path.get_path_or_uri(secret_free=True), {"snakemake": given})
        except Exception as error:
            errors.append(error)
            raise

    with (
        patch.object(PythonScript, "evaluate", evaluate),
        patch.object(logger, "filters", []),
        patch("probeworks.workflow.runner.run", lambda main, given, **_: main(Job(given))),
        patch("probeworks.workflow.hooks.can_fork", lambda: False),
        patch("probeworks.workflow.job.load_fetched", _load_once),
        patch("probeworks.model.loading.load_fetched", _load_once),
        patch.object(Logistic, "fit_path", _fit_once),
    ):
        parser, parsed = _parse_once(*map(str, arguments), "--cores", "1", "--snakefile", str(snakefile))
        assert args_to_api(copy.deepcopy(parsed), parser) or errors
    return ran, errors


def planned(*arguments, **options):
    """The rules that a dry run lists."""
    rules = set()
    with patch.object(DryRun, "printjob", lambda _, job: rules.add(job.rule.name)):
        snakemake("--dry-run", *arguments, **options)
    return rules - {"all"}


def _write_blank(draw, stem, style):
    draw()
    Path(f"{stem}.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>')
    Path(f"{stem}.pdf").write_bytes(b"")


def quick_figures():
    """Every figure is made, but a blank is written in its place."""
    return patch("probeworks.report.figures.draw._write", _write_blank)
