import re
from functools import partial
from pathlib import Path

from probeworks.audits.listing import AUDITS
from probeworks.config.data import PROMPT_SETTINGS
from probeworks.config.generation import Sampling
from probeworks.config.schema import Study, Training
from probeworks.probing.families.listing import family_module
from probeworks.results.contents import table_names
from probeworks.workflow.hooks import Hooks
from probeworks.workflow.params import as_input, data_files, job_params, model_files, prompt_files, report_files
from probeworks.workflow.params import fetched_files, traffic_files
from probeworks.workflow.places import WORKFLOW, results_folder
from probeworks.workflow.resources import facts_in, job_resources, job_threads
from probeworks.workflow.study import read_study

study = read_study(workflow, config)
hooks = Hooks(workflow, study)
slice_for = partial(job_params, study)
requests_for = partial(job_resources, study)
HALF, ALL = job_threads(workflow, study.models), job_threads(workflow, alone=True)
# Without the arms, nothing is left to keep the other cores busy beside a long job.
LONG = HALF if study.runs else ALL

MODELS = [model.label for model in study.models]
ROOT = results_folder(study.name)
WORK, LOGS = ROOT / "work", ROOT / "logs"
MODEL, MODEL_LOGS = WORK / "models/{model}", LOGS / "models/{model}"
TABLE = ROOT / "tables/{table}.csv"
ADAPTER = ROOT / "adapters/{model}/{run}"
MONITOR = ROOT / "monitors/{model}"
GENERATIONS = ROOT / "generations/{model}.jsonl"
# Where the models answer prompts, the rules that read the data see a study of each model's graded answers.
slice_of_graded = partial(job_params, study.on_answers(str(GENERATIONS)))
# Lost with Snakemake's record of each job's params, and then everything reruns: a changed setting could not be seen.
TRACKED = Path(".snakemake/probeworks") / study.name

# What a job needs for `job.experiment`, and for `job.probe` too.
EXPERIMENT = {"corpus": MODEL / "corpus.json", "model": MODEL / "tokenise.json"}
EXPERIMENT_SETTINGS = [
    "models",
    "seed",
    "split.folds",
    "probe.sweep_vectors",
    "probe.strict_threshold_on",
    "cache.folder",
]
PROBE = {**EXPERIMENT, "probe": [ROOT / "probes/{model}/probe.json", ROOT / "probes/{model}/probe.safetensors"]}
PROBE_SETTINGS = [*EXPERIMENT_SETTINGS, "probe.families"]
MONITORS = {**PROBE, "monitors": MODEL / "monitors"}
# The arms that are set side by side, which leaves out the weight sweep's.
COMPARED = {name: vars(run) for name, run in study.runs.items() if not run.is_swept}


wildcard_constraints:
    model="|".join(map(re.escape, MODELS)),
