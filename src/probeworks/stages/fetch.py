"""Download a model once, and pin it: later jobs may run on nodes with no network."""

from pathlib import Path

from probeworks.common.storage import digest
from probeworks.model.files import locate, model_files
from probeworks.workflow.context import Context
from probeworks.workflow.jobs import portable


def run(context: Context) -> None:
    spec = context.spec
    for prefix, name, revision in (("", spec.name, spec.revision), ("adapter_", spec.adapter, None)):
        if name:
            folder, is_local = locate(name, revision), Path(name).expanduser().is_dir()
            files = model_files(folder)
            context.facts |= {
                f"{prefix}name": portable(name),
                f"{prefix}revision": None if is_local else folder.name,  # the hub names a snapshot by its commit
                f"{prefix}digest": digest({file.name: context.plan.file_digest(file) for file in files}),
                f"{prefix}bytes": sum(file.stat().st_size for file in files),
            }
