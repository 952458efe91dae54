"""Load `file.py:name`, and the modules beside that file, without changing `sys.path` or `sys.modules`."""

import builtins
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from momentumscan.bench.core.validation import make_unknown_error


def load_from_file(text: str) -> object:
    """Return the object that `file.py:name` names, from a fresh copy of the file and of its neighbouring modules."""
    file, _, name = text.rpartition(":")
    path = Path(file).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not path.is_file() or spec is None:
        raise ValueError(f"there is no Python file {file!r}: check the path before the colon in {text!r}")
    try:
        module = _DirectoryImporter(str(path.parent)).execute_module(spec)
    except Exception as error:
        raise ValueError(f"{file} failed to load: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise make_unknown_error(f"name in {file},", name, [key for key in vars(module) if not key.startswith("_")])
    return getattr(module, name)


class _DirectoryImporter:
    """Serves the `import` statements of one directory's modules. Installed modules take precedence over them.

    Since these modules cannot be imported by name, a cluster receives their functions by value.
    """

    def __init__(self, directory: str) -> None:
        self._directory, self._modules = directory, dict[str, ModuleType]()

    def execute_module(self, spec: ModuleSpec) -> ModuleType:
        module = self._modules[spec.name] = importlib.util.module_from_spec(spec)
        if not spec.origin or not spec.origin.endswith(".py"):  # an extension, or a namespace package
            module.__loader__.exec_module(module)  # type: ignore[union-attr]
            return module
        private_name = f"_momentumscan_user_{spec.name}"
        vars(module).update(__name__=private_name, __builtins__=vars(builtins) | {"__import__": self._import})
        sys.modules[private_name] = module  # dataclasses look a class's module up while they define it
        try:
            exec(compile(Path(spec.origin).read_bytes(), spec.origin, "exec"), vars(module))  # a .pyc can be stale
        except BaseException:
            del self._modules[spec.name]
            raise
        finally:
            sys.modules.pop(private_name, None)
        return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: object = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if level:
            name = importlib.util.resolve_name("." * level + name, (globals or {}).get("__package__"))
        root = name.partition(".")[0]
        if not level and not self._is_local(root):
            return builtins.__import__(name, fromlist=fromlist)
        if (module := self._find_module(name)) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        for attribute in fromlist or ():
            if not hasattr(module, attribute):
                self._find_module(f"{name}.{attribute}")
        return module if fromlist else self._modules[root]

    def _is_local(self, name: str) -> bool:
        """Whether the directory has this top-level module, and no module of that name is installed."""
        installed = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
        is_reserved = name in sys.stdlib_module_names or name == "momentumscan"
        return not is_reserved and bool(_find_spec(name, [self._directory])) and not _find_spec(name, installed)

    def _find_module(self, name: str) -> ModuleType | None:
        parent_name, _, child_name = name.rpartition(".")
        parent = self._find_module(parent_name) if parent_name else None
        search_path = getattr(parent, "__path__", []) if parent_name else [self._directory]
        if name not in self._modules and (spec := _find_spec(name, list(search_path))):
            module = self.execute_module(spec)
            if parent:
                setattr(parent, child_name, module)
        return self._modules.get(name)


def _find_spec(name: str, directories: list[str]) -> ModuleSpec | None:
    loaders = (ExtensionFileLoader, EXTENSION_SUFFIXES), (SourceFileLoader, [".py"])
    return next(filter(None, (FileFinder(directory, *loaders).find_spec(name) for directory in directories)), None)
