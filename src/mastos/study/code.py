"""The identity of the code that a stage runs, so that only a change in what it does reruns it.

It follows names from definition to definition through the syntax trees, without importing anything. Comments,
docstrings and layout are not part of it, and nor is any function that the stage cannot reach.
"""

import ast
import hashlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path

from mastos.core.errors import InputError
from mastos.core.files import cache_folder, read_json, write_json
from mastos.core.hashing import hash_file, hash_value

# The libraries whose version can change a result, by the name that they are imported under.
_LIBRARIES = {
    "great_expectations": ["great-expectations"],
    "imblearn": ["imbalanced-learn"],
    "monai": ["monai", "torch"],
    "openslide": ["openslide-bin", "openslide-python"],
    "PIL": ["pillow"],
    "pydicom": ["pydicom", "pylibjpeg-openjpeg"],
    "radiomics": ["pyradiomics-bhklab"],
    "SimpleITK": ["simpleitk"],
    "skimage": ["scikit-image"],
    "sklearn": ["scikit-learn"],
    "tifffile": ["imagecodecs", "tifffile"],
    **{name: [name] for name in ("imagecodecs", "numpy", "onnx", "onnxruntime", "pandas", "pycocotools", "scipy")},
    **{name: [name] for name in ("shapely", "simplejpeg", "timm", "torch", "torchvision", "transformers")},
    "wsidicom": ["wsidicom"],
}
_DRAWING_LIBRARIES = {"jinja2", "matplotlib"}
_EXTRACTING = ("batches", "extract", "_extract")
_DRAWING_MODULES = ("pages", "pictures", "report")


@dataclass(frozen=True)
class Code:
    """A hash of the definitions that were reached, and the versions of the libraries that they use."""

    sha256: str
    libraries: dict[str, str]


def versions_of(libraries: Iterable[str]) -> dict[str, str]:
    """Return the version of each of these distributions that is installed."""
    return {library: version for library in sorted(libraries) if (version := _version(library))}


@cache
def _version(library: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        # The CPU and CUDA builds of one release count as the same.
        return metadata.version(library).partition("+")[0]
    return None


def name_of(definition: object) -> str:
    """Return the dotted name of a class or function, as `code_of` takes it."""
    return f"{definition.__module__}.{getattr(definition, '__qualname__', '')}"


def code_of(roots: Iterable[str], task: type | None = None, extracts: bool = True, draws: bool = False) -> Code:
    """Return the identity of these definitions and of all that they use.

    Args:
        roots: Dotted names of modules, functions or classes. Their packages are followed, and Mastos always is.
        task: The class of a stage's task. Of Mastos's own, only those members count that the code asks of a `task`.
            A plug-in need keep to no such convention, so each of its modules that is reached then counts in full.
        extracts: Whether the methods count that fill a case store. They do not for a stage that only reads one.
        draws: Whether templates count, and modules and packages named `pages`, `pictures` or `report`.
    """
    classes = [name_of(base) for base in task.__mro__] if task else []
    named = sorted({*roots, *(f"{owner}.__init__" for owner in classes)})
    packages = {"mastos", *(name.partition(".")[0] for name in named)} - sys.stdlib_module_names
    follow = partial(_follow, set(named), packages, classes, extracts, draws)
    # Reading the syntax trees takes a second, and `dvc repro` asks for each task every time.
    sha256, libraries = _remembered(follow, [named, classes, extracts, draws]) if packages == {"mastos"} else follow()
    return Code(sha256, versions_of(libraries))


def _remembered(follow: Callable[[], tuple[str, list[str]]], question: object) -> tuple[str, list[str]]:
    """Return what `follow` gives, from the user's cache if it was asked of a Mastos with the very same files."""
    path = cache_folder() / "code" / f"{hash_value([question, _own_source()])[:32]}.json"
    with suppress(InputError, OSError, TypeError, ValueError):
        sha256, libraries = read_json(path)
        return sha256, libraries
    found = follow()
    with suppress(OSError):
        write_json(path, found)
    return found


def _own_source() -> dict[str, str]:
    """Return the hash of each of Mastos's modules and templates."""
    root, hashes = (source_of("mastos") or Path(__file__).parent).parent, {}
    for folder, _, names in os.walk(root):
        for name in filter(lambda name: name.endswith((".py", ".html")), names):
            stat = (path := Path(folder, name)).stat()
            hashes[str(path).removeprefix(str(root))] = _hashed(path, stat.st_mtime_ns, stat.st_size)
    return hashes


@cache
def _hashed(path: Path, _changed: int, _size: int) -> str:
    return hash_file(path)


def _follow(
    waiting: set[str], packages: set[str], classes: list[str], extracts: bool, draws: bool
) -> tuple[str, list[str]]:
    """Return the hash of all that is reached from the `waiting` names, and the libraries that it uses."""
    seen: set[str] = set()
    hashes: dict[str, str] = {}
    libraries: set[str] = set()
    folders: set[Path] = set()
    module_named = cache(_module_named)
    while waiting:
        seen.add(name := waiting.pop())
        module, rest = _locate(name, module_named) if name.partition(".")[0] in packages else (None, [])
        if module is None or not (draws or set(module.name.split(".")[1:]).isdisjoint(_DRAWING_MODULES)):
            continue
        is_ours = name.partition(".")[0] == "mastos"
        for part in module.whole() if classes and not is_ours else module.parts(rest, classes, extracts):
            hashes[f"{module.name}.{part.name}"] = part.sha256
            asked = part.asks | (part.asks_itself if part.owner in classes else set())
            waiting |= part.uses | {f"{owner}.{member}" for owner in classes for member in asked}
            libraries |= _libraries_among({used.partition(".")[0] for used in part.uses} - packages, is_ours, draws)
        folders.add(module.path.parent)
        waiting -= seen
    for folder in folders if draws else ():
        hashes |= _templates(folder)
    return hash_value(hashes), sorted(libraries)


def _libraries_among(names: set[str], are_ours: bool, draws: bool) -> set[str]:
    """Nothing is known about what a plug-in imports, so all of that counts."""
    libraries = set()
    for name in names - sys.stdlib_module_names - (set() if draws else _DRAWING_LIBRARIES):
        if name in _LIBRARIES or name in _DRAWING_LIBRARIES:
            libraries |= set(_LIBRARIES.get(name, [name]))
        elif not are_ours:
            libraries |= set(_distributions().get(name, []))
    return libraries


_distributions = cache(metadata.packages_distributions)


def _templates(folder: Path) -> dict[str, str]:
    paths = folder.glob("templates/*.html")
    return {f"{folder.name}/{path.name}": hash_value(path.read_text(encoding="utf-8")) for path in paths}


@dataclass
class _Part:
    """One top-level definition, or one member of a class."""

    name: str
    owner: str = ""
    sha256: str = ""
    uses: set[str] = field(default_factory=set)
    asks: set[str] = field(default_factory=set)
    """The attributes that it takes of a `task`."""
    asks_itself: set[str] = field(default_factory=set)
    """Those that it may take of its own class."""


class _Module:
    def __init__(self, name: str, path: Path, source: bytes) -> None:
        self.name, self.path, tree = name, path, ast.parse(source)
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._statements: dict[str, list[ast.AST]] = defaultdict(list)
        self._parts: dict[str, _Part] = {}
        self._imported: set[str] = set()
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for node in _all_statements(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self._imported.add(alias.name)
                    self._imports[alias.asname or top].add(alias.name if alias.asname else top)
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    self._imports[alias.asname or alias.name].add(f"{origin}.{alias.name}".removesuffix(".*"))
        self._imported.update(*self._imports.values())
        self._add(tree.body, "")

    def _add(self, statements: list[ast.stmt], owner: str) -> None:
        """Whatever defines no name, such as a call or a loop, is kept under the name of its class or module."""
        for node in statements:
            if isinstance(node, ast.ClassDef) and not owner:
                self._statements[node.name] += [*node.bases, *node.keywords, *node.decorator_list]
                self._add(node.body, node.name)
            elif not (_is_text(node) or _only_imports(node)):
                # A decorator may register a function, which is then used without being named.
                is_registered = not owner and any(map(self._is_own, getattr(node, "decorator_list", [])))
                for name in [*_defined_by(node), *([""] if is_registered else [])] or [""]:
                    self._statements[f"{owner}.{name}".strip(".")].append(node)

    def _is_own(self, decorator: ast.expr) -> bool:
        first = _chain(getattr(decorator, "func", decorator))[:1]
        origins = self._imports.get(first[0], {self.name}) if first else {self.name}
        return any(origin.partition(".")[0] == self.name.partition(".")[0] for origin in origins)

    def whole(self) -> Iterator[_Part]:
        """Yield all of the module, with all that it imports from its own package."""
        yield from self.parts([], [], extracts=True)
        own = self.name.partition(".")[0]
        yield _Part("*", uses={name for name in self._imported if name.partition(".")[0] == own})

    def parts(self, path: list[str], by_member: list[str], extracts: bool) -> Iterator[_Part]:
        """Yield what this path into the module needs. Without a path, that is all of it."""
        yield self._part("")
        if path and path[0] in self._imports and path[0] not in self._statements:
            yield _Part(path[0], uses={".".join([origin, *path[1:]]) for origin in self._imports[path[0]]})
        for name in list(self._statements):
            top, _, member = name.partition(".")
            is_wanted = (
                path[1:2] == [member] if f"{self.name}.{top}" in by_member else extracts or member not in _EXTRACTING
            )
            if path[:1] in ([], [top]) and (not member or is_wanted):
                yield self._part(name)

    def _part(self, name: str) -> _Part:
        if name not in self._parts:
            part = _Part(name, f"{self.name}.{name.partition('.')[0]}", uses=set(self._imports.get("*", ())))
            outline = [self._outline(node, part) for node in self._statements.get(name, [])]
            if name and "." not in name:
                # The order of a dataclass's fields is part of what it does.
                outline += [repr(member) for member in self._fields(name)]
            part.sha256 = hashlib.sha256(repr([outline, sorted(part.uses)]).encode()).hexdigest()
            self._parts[name] = part
        return self._parts[name]

    def _fields(self, owner: str) -> list[str]:
        members = self._statements.items()
        return [name for name, own in members if name.startswith(f"{owner}.") and isinstance(own[0], ast.AnnAssign)]

    def _outline(self, node: object, part: _Part) -> str:
        """Spell a syntax tree without what differs between versions of Python, and note the names that it uses."""
        if isinstance(node, list):
            return ",".join(self._outline(item, part) for item in node if not _is_text(item))
        if not isinstance(node, ast.AST):
            return repr(node)
        if isinstance(node, ast.Name | ast.Attribute) and (chain := _chain(node)):
            first, *rest = chain
            part.uses |= {".".join([origin, *rest]) for origin in self._imports.get(first, ())}
            if first in self._statements:
                part.uses.add(".".join([self.name, *chain[:2]]))
            part.asks |= {after for before, after in zip(chain, rest, strict=False) if before == "task"}
            part.asks_itself |= set(rest[:1] if first in ("self", "cls") else [])
            return ".".join(chain)
        if isinstance(node, ast.Attribute):
            # Its owner is the result of a call, such as `super()`.
            part.asks_itself.add(node.attr)
        values = {name: value for name, value in ast.iter_fields(node) if name not in ("ctx", "kind")}
        filled = (f"{name}={self._outline(value, part)}" for name, value in values.items() if value not in (None, []))
        return f"{type(node).__name__}({' '.join(filled)})"


def _all_statements(node: ast.AST) -> Iterator[ast.AST]:
    for name in ("body", "orelse", "finalbody", "handlers", "cases"):
        for inner in getattr(node, name, []):
            yield inner
            yield from _all_statements(inner)


def _chain(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute) and (start := _chain(node.value)):
        return [*start, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def _is_text(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _only_imports(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return all(map(_only_imports, node.body + node.orelse))
    return isinstance(node, ast.Import | ast.ImportFrom)


def _defined_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    targets = getattr(node, "targets", [getattr(node, "target", None)])
    if not isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    return [name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)]


def _locate(name: str, module_named: Callable[[str], _Module | None]) -> tuple[_Module | None, list[str]]:
    """Return the module that a dotted name leads into, and the rest of the name."""
    top, *rest = name.split(".")
    module = module_named(top)
    while module and rest and module.path.stem == "__init__" and (inner := module_named(f"{module.name}.{rest[0]}")):
        module, rest = inner, rest[1:]
    return module, rest


def _module_named(name: str) -> _Module | None:
    top, *inner = name.split(".")
    if (path := source_of(top)) and inner:
        place = path.parent.joinpath(*inner)
        path = next(filter(Path.is_file, (place / "__init__.py", place.with_suffix(".py"))), None)
    return _parsed(name, path, path.stat().st_mtime_ns, path.stat().st_size) if path else None


@cache
def source_of(package: str) -> Path | None:
    """Return the source file of a top-level package or module, if it has one."""
    spec = find_spec(package) if package != "__main__" else None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


@cache
def _parsed(name: str, path: Path, _changed: int, _size: int) -> _Module:
    return _Module(name, path, path.read_bytes())
