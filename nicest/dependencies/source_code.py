"""Hashes the source files that a piece of work runs, so that the cache can tell when they have changed.

A file counts as a whole, less its comments, docstrings and layout. Imports are followed through this project's packages
and the user's own modules, and not into installed libraries.
"""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any
from uuid import uuid4

from sgg import distributed
from sgg.config.schema import is_under

OWN_PACKAGES = ("sgg", "nice", "nist", "nicest")
ROOT = Path(__file__).resolve().parents[2]
_OWN_FOLDERS = [ROOT / package for package in OWN_PACKAGES]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()

# Imports are not followed into these. They compute nothing that is cached, or what they compute is among its inputs.
_NOT_FOLLOWED = (
    "nicest.api",
    "nicest.build.gpu_support",
    "nicest.build.inputs",
    "nicest.compat",
    "nicest.config",
    "nicest.dependencies",
    "nicest.display",
    "nicest.registry",
    "nicest.run.cache",
    "nicest.run.curves",
    "nicest.run.file_names",
    "nicest.run.judge",  # only what asks for its verdicts depends on it
    "nicest.run.provenance",
    "nicest.run.records",
    "nicest.run.scoring",  # only a test pass depends on it, and a schedule that validation steers
    "nicest.run.workspace",
    "sgg.config",
    "sgg.data.file_memo",
    "sgg.data.readers",
    "sgg.engine.metric_logger",
    "sgg.errors",
    "sgg.files",
    "sgg.process.interrupts",
    "sgg.process.progress",
    "sgg.process.watchdog",
    "sgg.registry",
)


_contents: dict[Path, bytes] = {}  # as each file was when it ran, however it is edited afterwards


@dataclass(frozen=True)
class Code:
    """Hashes by file name. This project's files are named from its root, and the user's in full."""

    files: Mapping[str, str]

    @classmethod
    def of(cls, files: Iterable[Path]) -> "Code":
        return cls({str(file.relative_to(ROOT) if is_own(file) else file): digest(file) for file in files})

    def __or__(self, other: "Code") -> "Code":
        return Code({**self.files, **other.files})


def code_of(*things: Any, without: Sequence[str] = ()) -> Code:
    """The files of some functions and classes, and all that those import outside the modules in `without`."""
    return Code.of(files_behind([thing.__module__ for thing in things], without))


def snapshot() -> None:
    """Read this project's files now, so that an edit during a run cannot give old results the new code's hash."""
    _contents.clear()
    run_id.cache_clear()
    _behind_own.cache_clear()
    remember_own_files()


def remember_own_files() -> None:
    for file in _own_files().values():
        if file not in _contents:
            remember(file)


@cache
def run_id() -> str:
    """It is new at each snapshot, so work that has it among its inputs serves no later run."""
    return distributed.on_main(lambda: uuid4().hex)


def remember(file: Path) -> None:
    _contents[file] = file.read_bytes()


def digest(file: Path) -> str:
    """It is empty if the file is gone."""
    with suppress(OSError):
        return _parsed(file).digest
    return ""


def digest_now(file: Path) -> str:
    """Of what a run would use now: Python goes on with a module as it was imported, but reads other files anew."""
    with suppress(OSError):
        is_python = file.suffix == ".py"
        contents = _contents[file] if is_python and file in _contents else file.read_bytes()
        return _parse(contents, is_python=is_python).digest
    return ""


def tree(file: Path) -> ast.Module:
    """It is empty for a file that is not Python."""
    return _parsed(file).tree


@cache
def is_own(file: Path) -> bool:
    return any(file.is_relative_to(folder) for folder in _OWN_FOLDERS)


def is_users(file: Path) -> bool:
    """Whether it belongs neither to this project, nor to Python, nor to an installed library."""
    is_installed = file.is_relative_to(_STANDARD_LIBRARY) or {"site-packages", "dist-packages"} & set(file.parts)
    return not is_installed and not is_own(file) and file.is_file()


def file_of(module: str) -> Path | None:
    """A module's file, found without importing it."""
    if is_under(module, *OWN_PACKAGES):
        return _own_files().get(module)
    file, _ = _locate(module)
    return Path(file).resolve() if file and Path(file).is_file() else None


def files_behind(modules: Iterable[str], without: Sequence[str] = ()) -> set[Path]:
    """The files of the modules and of all that they import, at any depth. Those under `without` are not entered."""
    modules = tuple(modules)
    if all(is_under(module, *OWN_PACKAGES) for module in modules):
        return set(_behind_own(modules, tuple(without)))
    return _behind(modules, without)


@cache  # each row of a table asks dozens of times
def _behind_own(modules: tuple[str, ...], without: tuple[str, ...]) -> set[Path]:
    return _behind(modules, without)


def _behind(modules: Iterable[str], without: Sequence[str]) -> set[Path]:
    pending, files = list(modules), set()
    packages = {module.partition(".")[0] for module in pending}  # a plug-in may itself be installed
    seen = set(pending)
    while pending:
        module = pending.pop()
        file = file_of(module)
        if not file or not (is_own(file) or is_users(file) or is_under(module, *packages)):
            continue
        files.add(file)
        imported = set(imports_of(file, module if file.stem == "__init__" else module.rpartition(".")[0])) - seen
        seen |= imported
        pending += [name for name in imported if is_followed(name, without)]
    return files


def is_followed(module: str, without: Sequence[str] = ()) -> bool:
    return not is_under(module, *_NOT_FOLLOWED, *without)


def imports_of(file: Path, package: str = "") -> Iterator[str]:
    """The modules that a file imports, at the top or inside a function."""
    for statement in _parsed(file).imports:
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif package or not statement.level:
            origin = resolve_name("." * statement.level + (statement.module or ""), package)
            members = [f"{origin}.{alias.name}" for alias in statement.names]
            names = [member if file_of(member) else origin for member in members]
        else:
            continue
        for name in names:
            if name not in OWN_PACKAGES:  # the top of a package only gathers names
                yield name
            while "." in name and not is_under(name, *OWN_PACKAGES):  # importing a user's module runs its packages
                name = name.rpartition(".")[0]
                yield name


@dataclass(frozen=True)
class _Parsed:
    digest: str
    tree: ast.Module
    imports: list[ast.Import | ast.ImportFrom]


def _parsed(file: Path) -> _Parsed:
    if file not in _contents:
        remember(file)
    return _parse(_contents[file], is_python=file.suffix == ".py")


@cache
def _parse(contents: bytes, *, is_python: bool) -> _Parsed:
    module, imports = ast.Module([], []), []
    if is_python:
        with suppress(SyntaxError, ValueError):  # it then counts by its bytes, and fails where it is imported
            module = ast.parse(contents)
            for node in ast.walk(module):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    imports.append(node)
                elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node, False):
                    del node.body[0]
            contents = ast.unparse(module).encode(errors="backslashreplace")
    return _Parsed(sha256(contents).hexdigest()[:16], module, imports)


@cache
def _own_files() -> dict[str, Path]:
    """By module."""
    files = [file for folder in _OWN_FOLDERS for file in folder.rglob("*.py")]
    return {".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file for file in files}


def _locate(module: str) -> tuple[str | None, list[str]]:
    """A module's file, and a package's folders."""
    if loaded := sys.modules.get(module):
        return vars(loaded).get("__file__"), list(vars(loaded).get("__path__", ()))
    parent, _, last = module.rpartition(".")
    spec = PathFinder.find_spec(last, _locate(parent)[1] if parent else None)
    return (spec.origin, list(spec.submodule_search_locations or ())) if spec else (None, [])
