"""What a plug-in brings in, by any route, and which work that counts for.

Its import statements are read from its source. Python's audit events tell the rest: the files that it runs in any other
way, those that it reads while it is loaded or while one of its parts is built, and those that it reads later by name.
"""

import ast
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from inspect import ismodule
from pathlib import Path
from types import FunctionType
from typing import Any

from nicest.dependencies.source_code import (
    OWN_PACKAGES,
    ROOT,
    Code,
    file_of,
    files_behind,
    imports_of,
    is_followed,
    is_own,
    is_users,
    remember,
    remember_own_files,
    run_id,
    tree,
)
from sgg.config.schema import is_under
from sgg.errors import UserError
from sgg.registry import READERS, Part, being_built, plugged_in

# Calling one of these, or decorating with it, changes nothing outside the file.
_ONLY_DEFINE = {"Setting", "section", "dataclass", "field", "TypeVar", "getLogger", "Path", "dict", "list", "tuple"}
_ONLY_DEFINE |= {"property", "cached_property", "staticmethod", "classmethod", "abstractmethod", "no_grad"}
_PATCH = {"setattr", "delattr", "patch", "exec"}
_FILE_HELPERS = ROOT / "sgg/files.py"  # these read what their caller names

_loaded: list[str] = []  # the modules that --plugin named
_loading: list[str] = []
_patching: list[str] = []  # the modules of a program that has put its own functions into this project
# By a user's file: those that it ran or read before any cache key was made, and those that it did afterwards.
_early: dict[Path, set[Path]] = defaultdict(set)
_late: dict[Path, set[Path]] = defaultdict(set)
_written: set[Path] = set()  # by users' files, so they are no inputs


@cache
def watch() -> None:
    """From now on, note what users' files run and read. Python cannot remove the hook again."""
    sys.addaudithook(_note_event)


def forget_plugins() -> None:
    for noted in (_loaded, _patching, _early, _late, _written):
        noted.clear()


def start_from_python() -> None:
    """Begin a run in a program or a notebook. Each file goes on counting as it was when it last ran."""
    watch()
    remember_own_files()
    run_id.cache_clear()
    run_id()  # on every rank at once
    _patching[:] = sorted(_modules_that_patched())


def note_part(part: Part, replaced: Part | None) -> None:
    """Read a new part's files now, in case they are edited but not imported again."""
    if replaced and _loading:
        raise UserError(f"{part.name!r} is registered twice among the {part.kind}")
    watch()
    if file := file_of(part.module):
        names = [getattr(value, "__name__" if ismodule(value) else "__module__", "") for value in _globals(part.module)]
        _early[file] |= {one for name in names if isinstance(name, str) and (one := file_of(name)) and is_users(one)}
        files_of_plugin(part.module)


@contextmanager
def loading(module: str) -> Iterator[None]:
    watch()
    _loaded.append(module)
    _loading.append(module)
    try:
        yield
    finally:
        _loading.pop()
    files_of_plugin(module)  # reads them as they are now


def files_of_plugin(module: str, without: Sequence[str] = ()) -> set[Path]:
    """Its file, and all that it has brought in so far, this project's modules included."""
    files = files_behind([module], without)
    while more := _reached_from(files, _early) - files:
        imported = [name for file in more for name in imports_of(file) if _is_not_installed(name)]
        files |= more | files_behind([name for name in imported if is_followed(name, without)], without)
    public = [name for name in _behind_public_names(files) if _is_not_installed(name) and is_followed(name, without)]
    return files | files_behind(public, without)


def with_files_run_later(code: Code) -> Code:
    """Add what its files have run or read since it was hashed, such as a module with a computed name."""
    if not _late and not _early:
        return code
    files = {ROOT / name for name in code.files}
    while more := (_reached_from(files, _early) | _reached_from(files, _late) - _written) - files:
        files |= more
        code |= Code.of(more)
    return code


def patching_plugins() -> tuple[list[str], Code]:
    """The file names and the code of the plug-ins that may change built-in code, and so count for all work.

    They are all but those that only define parts. The test errs on the safe side, where it costs time and no result.
    """
    names, code = [], Code({})
    for module in _plugins():
        files = files_of_plugin(module)
        only_defines = all(_only_defines(tree(file)) for file in files if not is_own(file))
        if (file := file_of(module)) and not (only_defines and _brings_a_part(module)):
            names.append(file.name)
            code |= Code.of(files)
    for module in _patching:
        file = file_of(module)
        names.append(file.name if file else f"{module}, whose source cannot be found, in the run {run_id()}")
        code |= Code.of(files_of_plugin(module)) if file else Code({module: run_id()})
    return sorted(set(names)), code


def plugins_with_parts_in(code: Code) -> set[str]:
    """Their file names."""
    return {file.name for part in plugged_in() if (file := file_of(part.module)) and str(file) in code.files}


def brings_no_part(plugin: str) -> bool:
    """Whether neither the plug-in of that file name, nor any file that it brings in, registers a part."""
    return not any(_brings_a_part(module) for module in _plugins() if (file := file_of(module)) and file.name == plugin)


def _plugins() -> set[str]:
    return {*_loaded, *(part.module for part in plugged_in())}


def _brings_a_part(module: str) -> bool:
    return not files_of_plugin(module).isdisjoint(file_of(part.module) for part in plugged_in())


def words_in(files: Iterable[Path]) -> set[str]:
    """The attribute names, the imported names and the dotted parts of strings that stand in the user's files."""
    return {word for file in files if not is_own(file) for word in _words(tree(file))}


@cache
def _words(module: ast.Module) -> set[str]:
    words = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Attribute):
            words.add(node.attr)
        elif isinstance(node, ast.alias):
            words.add(node.name)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value:
            words.update(node.value.split("."))
    return words


def _modules_that_patched() -> Iterator[str]:
    """Those outside this project whose functions stand in its modules or classes."""
    values = [value for name in list(sys.modules) if is_under(name, *OWN_PACKAGES) for value in _globals(name)]
    classes = {value for value in values if isinstance(value, type) and is_under(value.__module__, *OWN_PACKAGES)}
    values += [member for one in classes for member in vars(one).values()]
    modules = {value.__globals__.get("__name__", "") for value in values if isinstance(value, FunctionType)}
    for module in modules & sys.modules.keys() - sys.stdlib_module_names:
        if not (file := file_of(module)) or is_users(file):
            yield module


def _globals(module: str) -> list[Any]:
    return list(getattr(sys.modules.get(module), "__dict__", {}).values())


def _behind_public_names(files: Iterable[Path]) -> set[str]:
    """The modules that define what a plug-in takes from `nicest` itself, such as `nicest.Context`."""
    gathered = vars(sys.modules["nicest.public"]) if "nicest.public" in sys.modules else {}
    return {getattr(gathered[word], "__module__", "") for word in words_in(files) & gathered.keys()}


def _is_not_installed(module: str) -> bool:
    file = file_of(module)
    return bool(file and (is_own(file) or is_users(file)))


def _reached_from(files: Iterable[Path], edges: dict[Path, set[Path]]) -> set[Path]:
    return {reached for file in files for reached in edges.get(file, ())}


@cache
def _only_defines(module: ast.Module) -> bool:
    """Whether it calls nothing as it is imported, and nowhere assigns to what it has imported."""
    aliases = [node for node in ast.walk(module) if isinstance(node, ast.alias)]
    imported = {(alias.asname or alias.name).partition(".")[0] for alias in aliases}
    for node in ast.walk(module):
        if _assigns_into(node) in imported or (isinstance(node, ast.Call) and _last_name(node.func) in _PATCH):
            return False
    for node in _run_on_import(module):
        called = [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", [])
        names = [_last_name(function) for function in called if not isinstance(function, ast.Call)]
        if _assigns_into(node) is not None or isinstance(node, ast.AugAssign) or not all(map(_is_definition, names)):
            return False
    return True


def _is_definition(function: str) -> bool:
    return function in _ONLY_DEFINE or (function.startswith("register_") and function in vars(sys.modules["nicest"]))


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        children = [node.args, *getattr(node, "decorator_list", [])]
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
        children = list(node.orelse)
    else:
        children = list(ast.iter_child_nodes(node))
    for child in children:
        yield from _run_on_import(child)


def _assigns_into(node: ast.AST) -> str | None:
    """The first name of an attribute or item that is set or deleted, such as `Trainer` of `Trainer.step = mine`."""
    if not isinstance(node, ast.Attribute | ast.Subscript) or isinstance(node.ctx, ast.Load):
        return None
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return getattr(node, "id", "")


def _last_name(function: ast.expr) -> str:
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _note_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec":
        _note_run(Path(getattr(arguments[0], "co_filename", "")).resolve())
    elif event == "open" and isinstance(arguments[0], str | os.PathLike):
        _note_opened(Path(arguments[0]), writes=bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))


def _note_run(file: Path) -> None:
    if is_users(file) or (is_own(file) and file.is_file()):  # it may have been edited since it was first read
        remember(file)
    if is_users(file) and (caller := _user_calling(through_imports=True)):
        (_early if _loading or being_built else _late)[caller].add(file)


def _note_opened(path: Path, *, writes: bool) -> None:
    caller = _user_calling(through_imports=False)
    if not caller or caller == path or any(part.kind == READERS.kind for part in being_built):
        return  # a data set counts by its contents
    is_early, file = bool(_loading or being_built), path.resolve()
    if writes:
        _written.update([file, path.absolute()])
    # Later reads may be of a file for each image, so only those count that the source spells out.
    elif (is_early or path.name in _file_names(tree(caller))) and is_users(file) and file.stat().st_size:  # not /proc
        remember(file := file if is_early else path.absolute())  # a link may be pointed elsewhere
        (_early if is_early else _late)[caller].add(file)


@cache
def _file_names(module: ast.Module) -> set[str]:
    strings = [node.value for node in ast.walk(module) if isinstance(node, ast.Constant)]
    return {os.path.basename(string) for string in strings if isinstance(string, str)}


def _user_calling(*, through_imports: bool) -> Path | None:
    """The user's file that caused the event being noted. There is none if this project, or an import, lies between."""
    frame = sys._getframe(2).f_back  # past this function and the two that note the event
    while frame:
        name = frame.f_code.co_filename
        file, is_user = _source_file(name)
        if is_user:
            return file
        if (is_own(file) and file != _FILE_HELPERS) or (name.startswith("<frozen importlib") and not through_imports):
            return None
        frame = frame.f_back
    return None


@cache
def _source_file(name: str) -> tuple[Path, bool]:
    file = Path(name).resolve()
    return file, is_users(file)
