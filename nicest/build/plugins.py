"""Imports the files that --plugin names."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from traceback import extract_tb
from types import ModuleType

from nicest.dependencies import plugin_code
from nicest.dependencies.source_code import file_of, is_users
from sgg.errors import UserError
from sgg.registry import plugged_in, unregister


@contextmanager
def plugins_loaded(paths: Sequence[Path]) -> Iterator[None]:
    """Import the files for the length of one command."""
    if not paths:
        yield
        return
    parts, modules, search_path = plugged_in(), set(sys.modules), list(sys.path)
    try:
        for number, path in enumerate(dict.fromkeys(path.resolve() for path in paths)):
            _load(path, f"nicest_plugin_{number}_{path.stem.replace('.', '_')}")
        yield
    finally:
        unregister([part for part in plugged_in() if part not in parts])
        for name in [name for name in sys.modules.keys() - modules if (file := file_of(name)) and is_users(file)]:
            del sys.modules[name]  # so that a later command of this process runs them as they are by then
        sys.path[:] = search_path
        plugin_code.forget_plugins()


def _load(path: Path, name: str) -> None:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))  # so that it can import the modules beside it
    try:
        with plugin_code.loading(name):
            exec(compile(path.read_bytes(), path, "exec"), vars(module))  # an import could take stale bytecode
    except Exception as error:
        lines = [call.lineno for call in extract_tb(error.__traceback__) if call.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"the plug-in {where}: {type(error).__name__}: {error}") from error
