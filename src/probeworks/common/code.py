"""A digest of what some code does: a module or script, and all of ours or the user's that it imports."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec, resolve_name
from pathlib import Path

from probeworks.common.plugins import allow_working_directory
from probeworks.common.storage import digest

# These schedule work, or hold settings, which count by their values. They decide no number.
NEUTRAL = ("probeworks.workflow", "probeworks.config", "probeworks.common.progress", "probeworks.common.errors")
DRAWING = "probeworks.report"
_BODIES = ("body", "orelse", "finalbody", "handlers", "cases")


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Every statement under a node. Docstrings are taken out of the tree on the way."""
    for name in _BODIES:
        body = getattr(node, name, [])
        body[:] = [each for each in body if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))]
        for statement in body:
            yield statement
            yield from _statements(statement)


@cache
def _parsed(source: bytes, package: str) -> tuple[str, set[str]]:
    """A digest that comments, docstrings and layout do not affect, and the names that may be imported modules."""
    tree = ast.parse(source)
    imported = set()
    for statement in _statements(tree):
        if isinstance(statement, ast.Import):
            imported |= {alias.name for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom):
            module = resolve_name("." * statement.level + (statement.module or ""), package)
            imported |= {module, *(f"{module}.{alias.name}" for alias in statement.names)}
    return digest(ast.dump(tree)), imported


@cache
def _file_of(module: str) -> Path | None:
    """Without importing anything. None for a name that is not a module of Python source."""
    top, *inner = module.split(".")
    spec = None if top in sys.stdlib_module_names or top == "__main__" else find_spec(top)
    if spec is None:
        return None
    candidates = [] if inner or not spec.origin else [Path(spec.origin)]
    for folder in spec.submodule_search_locations or ():
        candidates += [Path(folder, *inner, "__init__.py"), Path(folder, *inner).with_suffix(".py")]
    return next((path for path in candidates if path.suffix == ".py" and path.is_file()), None)


def _is_own(module: str, importer: str) -> bool:
    """Is it ours, or the user's? Libraries are known by their versions."""
    top = module.partition(".")[0]
    if top == "probeworks":
        return True
    if importer.startswith(("probeworks", "sklearn")):
        return False
    path = _file_of(module)
    is_installed = path is None or {"site-packages", "dist-packages"} & set(path.parts)
    return top == importer.partition(".")[0] or not is_installed


@cache
def library_version(name: str) -> str:
    """Of an installed distribution. Reading it takes milliseconds, and every job asks."""
    return version(name)


def read_source(path: Path) -> bytes:
    return path.read_bytes()


def code_digest(*roots: str | Path, draws: bool = False) -> str:
    """Of modules, given by name, and scripts. The report's code counts only for a job that `draws`."""
    allow_working_directory()
    skipped = NEUTRAL if draws else (*NEUTRAL, DRAWING)
    digests: dict[str | Path, str] = {}
    waiting = set(roots)
    while waiting:
        name = waiting.pop()
        module, path = ("probeworks", name) if isinstance(name, Path) else (name, _file_of(name))
        if path is None:
            continue
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        digests[name], imported = _parsed(read_source(path), package)
        followed = {other for other in imported if not other.startswith(skipped) and _is_own(other, module)}
        waiting |= followed - digests.keys()
    return digest(sorted(digests.values()))
