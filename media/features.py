"""Features that the user already has: `.npz`, `.npy` or HDF5, (clips, width). No pickle is ever loaded."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..base import limits
from ..base.errors import UserError
from .files import walk

HDF5 = {".h5", ".hdf5"}
FEATURE_SUFFIXES = {".npz", ".npy", *HDF5}
Opened = tuple[tuple[int, ...], Callable[[], np.ndarray]]
"""An array's checked shape, and a function that reads it."""


@dataclass(frozen=True)
class FeatureSource:
    path: Path
    member: str | None = None
    """The data set within an HDF5 file."""

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    def read(self) -> np.ndarray:
        with self._open() as (_, load):
            values = load().astype(np.float32)
        if not np.isfinite(values).all():
            raise UserError(f"{self}: holds values that are not finite")
        return values

    def rows(self) -> int:
        """From the header alone."""
        with self._open() as (shape, _):
            return shape[0]

    @contextlib.contextmanager
    def _open(self) -> Iterator[Opened]:
        with _naming(self), contextlib.ExitStack() as stack:
            yield self._hdf5(stack) if self.member else self._numpy(stack)

    def _hdf5(self, stack: contextlib.ExitStack) -> Opened:
        import h5py

        data: Any = stack.enter_context(h5py.File(self.path, "r"))[self.member]
        if data.external or data.is_virtual:
            raise ValueError("its values lie in another file")
        _check(data.shape, data.dtype)
        return data.shape, lambda: data[()]

    def _numpy(self, stack: contextlib.ExitStack) -> Opened:
        file: Any = stack.enter_context(self.path.open("rb"))
        if self.path.suffix.lower() == ".npz":
            archive = zipfile.ZipFile(file)
            names = archive.namelist()
            if len(names) != 1 and "features.npy" not in names:
                raise ValueError(f"it has {len(names)} arrays, and none is named `features`")
            file = archive.open(names[0] if len(names) == 1 else "features.npy")
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        _check(shape, dtype)
        file.seek(0)
        return shape, lambda: np.lib.format.read_array(file, allow_pickle=False)


def find_features(root: Path) -> dict[str, FeatureSource]:
    """Every array in a folder or an HDF5 file, by the name of its video."""
    sources = {}
    for path in walk(root, FEATURE_SUFFIXES) if root.is_dir() else [root]:
        name = path.relative_to(root).as_posix() if root.is_dir() else path.name
        if path.suffix.lower() not in HDF5:
            sources[name] = FeatureSource(path)
            continue
        members = _hdf5_members(path)
        if root.is_dir() and members in (["features"], ["data"]):
            sources[name] = FeatureSource(path, members[0])
            continue
        # A group with a single array, such as ActivityNet's `v_id/c3d_features`, is named after its video.
        groups = [member.rpartition("/")[0] for member in members]
        grouped = all(groups) and len(set(groups)) == len(groups)
        for group, member in zip(groups, members, strict=True):
            sources[f"{name}/{group if grouped else member}"] = FeatureSource(path, member)
    return sources


def _hdf5_members(path: Path) -> list[str]:
    import h5py

    members: list[str] = []
    with _naming(path), h5py.File(path, "r") as file:
        file.visititems(lambda name, item: members.append(name) if isinstance(item, h5py.Dataset) else None)
    return members


def _check(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "fiu":
        raise ValueError("it holds pickled objects or text, not numbers")
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"its shape is {shape}, not (clips, width)")
    if math.prod(shape) > limits.FEATURE_VALUES:
        raise ValueError(f"its shape {shape} is over the limit of {limits.FEATURE_VALUES} values")


@contextlib.contextmanager
def _naming(source: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{source}: cannot read features: {error}") from error
