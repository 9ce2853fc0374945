"""Cache locators that key each compiled kernel by every source file that it depends on.

numba checks only the file that defines a kernel, but it compiles callees, constants and record types from
other modules into the cached code.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

import numba
from numba.core.caching import CacheImpl, InTreeCacheLocator
from platformdirs import user_cache_path

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A regular expression saves the 0.1 s per start that `ast` would take. It ignores relative imports, which
# ruff forbids.
IMPORT_STATEMENT = re.compile(
    r"^ *(?:lazy )?(?:from enginewatch([\w.]*) import (\([^)]*\)|.*)|import enginewatch([\w.]*))",
    re.MULTILINE,
)


def find_source_dependencies(source_path: Path) -> set[Path]:
    """Return `source_path` and each enginewatch source file that it imports, directly or transitively."""
    dependencies, pending = {source_path}, [source_path]
    while pending:
        imported = _find_direct_imports(pending.pop()) - dependencies
        dependencies |= imported
        pending += imported
    return dependencies


@cache
def _find_direct_imports(source_path: Path) -> set[Path]:
    imports: set[Path] = set()
    for parent, names, module in IMPORT_STATEMENT.findall(source_path.read_text(encoding="utf-8")):
        path = PACKAGE_DIRECTORY.joinpath(*(parent or module).split("."))
        imports.update(_find_module_files(path))
        if path.is_dir():
            imports.update(file for name in names.split(",") for file in _find_submodule_files(path, name))
    return imports


def _find_submodule_files(package: Path, import_clause: str) -> Iterator[Path]:
    for name in re.findall(r"\w+", import_clause)[:1]:
        yield from _find_module_files(package / name)


@cache
def _find_module_files(path: Path) -> list[Path]:
    return [file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()]


@cache
def compute_source_digest(source_path: Path) -> str:
    """Return a digest of the contents of `source_path` and of all its dependencies."""
    digest = hashlib.sha256(numba.__version__.encode())
    for path in sorted(find_source_dependencies(source_path), key=str):
        digest.update(_hash_file(path))
    return digest.hexdigest()[:16]


@cache
def _hash_file(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


# numba makes each of the next three calls for every kernel, but the result depends only on the kernel's file.
@cache
def _is_in_package(file_name: str) -> bool:
    return Path(file_name).is_relative_to(PACKAGE_DIRECTORY)


@cache
def _build_user_cache_path(file_name: str) -> str:
    path = Path(file_name)
    return str(user_cache_path("enginewatch") / f"{path.stem}-{compute_source_digest(path)}")


@cache
def _check_writable(directory: str) -> None:
    TemporaryFile(dir=directory).close()


class InTreeLocator(InTreeCacheLocator):
    """Caches in `__pycache__`. This locator applies only if the user's cache directory is not writable."""

    def get_source_stamp(self) -> str:
        """Return the digest of the kernel's source file and its dependencies."""
        return compute_source_digest(Path(self._py_file))

    def ensure_cache_path(self) -> None:
        """Create the cache directory. Raises `OSError` if it is not writable."""
        directory: str = self.get_cache_path()  # type: ignore[no-untyped-call]
        if not Path(directory).is_dir():
            Path(directory).mkdir(parents=True, exist_ok=True)
        _check_writable(directory)

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> Self | None:
        """Return a locator for `py_func`, or None if `py_file` is outside the enginewatch package."""
        if not _is_in_package(py_file):
            return None
        locator: Self | None = super().from_function(py_func, py_file)  # type: ignore[no-untyped-call]
        return locator


class UserCacheLocator(InTreeLocator):
    """Caches in the user's cache directory, where installations with identical sources share the files."""

    def get_cache_path(self) -> str:
        """Return the cache directory, whose name includes the source digest."""
        return _build_user_cache_path(self._py_file)


def register_cache_locators() -> None:
    """Make numba try these locators first. Functions outside enginewatch use numba's default locators."""
    locators = (UserCacheLocator, InTreeLocator, *CacheImpl._locator_classes)
    names = ",".join(f"{locator.__module__}.{locator.__name__}" for locator in locators)
    numba.config.CACHE_LOCATOR_CLASSES = names  # type: ignore[attr-defined]
