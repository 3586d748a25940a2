"""The study that Snakemake's `config` describes."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from snakemake.common.configfile import load_configfile

from probeworks.common.errors import StudyError
from probeworks.config.loading import merge, parse_study, read_settings
from probeworks.config.schema import Study
from probeworks.results.contents import extra_entries
from probeworks.workflow.places import DEFAULT_STUDY, WORKFLOW


def _as_written(value: Any, read: Any, written: Any) -> Any:
    """Snakemake turns `yes` into true and `010` into 8. Wherever `value` is what it `read`, take what was `written`."""
    if value == read:
        return written
    if not all(isinstance(each, Mapping) for each in (value, read, written)) or len(read) != len(written):
        return value
    restored = dict(value)
    for (key, its_read), (written_key, its_written) in zip(read.items(), written.items(), strict=True):
        if key in restored:
            restored[written_key] = _as_written(restored.pop(key), its_read, its_written)
        elif its_read == value:  # a module was given this section of the file
            return its_written
    return restored


def read_study(workflow: Any, config: Mapping[str, Any]) -> Study:
    """From `--configfile`, `--config`, a `configfile:` line or a module's `config:`. A mistake ends the process."""
    try:
        for path in reversed(workflow.configfiles):
            config = _as_written(config, load_configfile(path), read_settings(Path(path)))
        is_ours = Path(workflow.main_snakefile).resolve() == WORKFLOW / "Snakefile"
        names_data = isinstance(config.get("data"), Mapping) and "path" in config["data"]
        if is_ours and not workflow.configfiles and not names_data:
            config = merge(read_settings(DEFAULT_STUDY), config)
        study = parse_study(config)
        extra_entries(study)
    except StudyError as error:
        print(f"probeworks: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # Snakemake would bury the message of any exception in a traceback
    return study
