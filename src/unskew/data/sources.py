"""From whatever the user names or passes to one `Dataset`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unskew.core.errors import InputError, listed, unknown
from unskew.core.files import existing_file
from unskew.data.arrays import Arrays, as_numpy, from_arrays, read_npz, torch_arrays
from unskew.data.dataset import Dataset
from unskew.data.downloads import default_data_dir
from unskew.data.image_folders import load_image_folders
from unskew.data.known import KNOWN
from unskew.data.reading import Reading
from unskew.data.sparse import is_sparse

ARRAYS, TABLE, LIBSVM, IMAGES = "arrays", "a table", "LIBSVM rows", "images"
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")


@dataclass(frozen=True)
class Source:
    """A known name, a path or an object in memory. Among several, each is one site."""

    name: str
    content: Any


def load_dataset(
    sources: Sequence[Source], test: Source | None, reading: Reading, data_dir: Path | None
) -> Dataset:
    for source in sources:
        if isinstance(source.content, str) and source.content in KNOWN:
            if len(sources) > 1 or test is not None:
                raise InputError(
                    f"'{source.content}' is complete. Drop the other --data or --test."
                )
            _check_no_image_size(source.name, reading)
            return _known(source.content, reading, data_dir or default_data_dir())
    kinds = {source.name: _kind(source) for source in (*sources, *filter(None, [test]))}
    (first, kind), *others = kinds.items()
    if odd := [name for name, other in others if other != kind]:
        raise InputError(
            f"{first} holds {kind} but {odd[0]} holds {kinds[odd[0]]}. Give data of one kind."
        )
    if kind == IMAGES:
        return _images(sources, test, reading)
    _check_no_image_size(first, reading)
    if kind == TABLE:
        return _tables(sources, test, reading)
    _check_no_columns(first, reading)
    parts = [_arrays(source, kind) for source in (*sources, *filter(None, [test]))]
    if kind == LIBSVM:
        width = max(part["x"].shape[1] for part in parts)
        for part in parts:
            part["x"].resize(part["x"].shape[0], width)
    arrays = parts[0] if len(sources) == 1 else _join_sites(sources, parts[: len(sources)])
    if test is not None:
        if "x_test" in arrays:
            raise InputError(f"{sources[0].name} has its own test rows. Drop them or --test.")
        arrays |= {f"{key}_test": value for key, value in parts[-1].items()}
    dataset = from_arrays(arrays, ", ".join(source.name for source in sources))
    return replace(dataset, form="libsvm") if kind == LIBSVM else dataset


def _known(name: str, reading: Reading, data_dir: Path) -> Dataset:
    data = KNOWN[name].load(data_dir)
    if isinstance(data, Dataset):
        _check_no_columns(name, reading)
        return data
    reading = replace(
        reading,
        label=reading.label or data.label,
        site=reading.site or data.site,
        categorical=(*data.categorical, *reading.categorical),
        missing=(*data.missing, *reading.missing),
    )
    sites = [Source(site, frame) for site, frame in data.sites.items()]
    test = None if data.test is None else Source(f"{name}'s test set", data.test)
    return replace(_tables(sites, test, reading), name=name)


def _images(sources: Sequence[Source], test: Source | None, reading: Reading) -> Dataset:
    paths = [Path(source.content) for source in sources]
    folders = dict(zip(site_names(sources), paths, strict=True))
    load = partial(load_image_folders, folders, Path(test.content) if test else None)
    dataset = load(reading.image_size)
    _check_no_columns(dataset.name, reading)  # last, as a folder of tables gets better advice
    size = dataset.input_shape[1:]

    @lru_cache(maxsize=1)
    def reshaped(shape: tuple[int, ...]) -> Dataset:
        """For a real site, once it learns that others have larger images or colour."""
        sized = dataset if shape[1:] == size else load(shape[1])
        train, tested = (
            rows and replace(rows, x=rows.x.repeat(shape[0] // rows.x.shape[1], 1))
            for rows in (sized.train, sized.test)
        )
        assert train is not None
        note = f"The sites agreed on images of shape {shape}."
        return replace(sized, train=train, test=tested, notes=(*sized.notes, note))

    return replace(dataset, reshaped=reshaped)


def _tables(sources: Sequence[Source], test: Source | None, reading: Reading) -> Dataset:
    from unskew.data.tables.roles import table_dataset  # slow to import

    sites = site_names(sources)
    contents = {source.name: source.content for source in sources}
    return table_dataset(contents, sites, (test.name, test.content) if test else None, reading)


def is_frame(value: object) -> bool:
    """Of pandas, Polars or Arrow. A caller with one has imported its library already."""
    kinds = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))
    return any(isinstance(value, getattr(sys.modules.get(m), name, ())) for m, name in kinds)


def _kind(source: Source) -> str:
    if not isinstance(source.content, str):
        return TABLE if is_frame(source.content) else ARRAYS
    path = Path(source.content)
    if not path.suffix and not path.exists() and len(path.parts) == 1:
        raise unknown("data set", source.content, KNOWN, "A path to a file or folder also works.")
    if path.is_dir():
        return IMAGES
    if existing_file(path, "data file").suffix.lower() == ".npz":
        return ARRAYS
    from unskew.data.tables.files import holds_libsvm  # slow to import

    return LIBSVM if holds_libsvm(path) else TABLE


def _check_no_columns(name: str, reading: Reading) -> None:
    if flags := reading.column_flags():
        raise InputError(f"{name} has no columns. Drop {listed(flags)}.")


def _check_no_image_size(name: str, reading: Reading) -> None:
    if reading.image_size is not None:
        raise InputError(f"--image-size is for folders of images, and {name} is none. Drop it.")


def _arrays(source: Source, kind: str) -> Arrays:
    content = source.content
    if kind == LIBSVM:
        from unskew.data.tables.libsvm import read_libsvm

        return dict(zip("xy", read_libsvm(Path(content)), strict=True))
    if isinstance(content, str):
        return read_npz(content, "data file")
    if isinstance(content, Mapping):
        return {key: as_numpy(value) for key, value in content.items()}
    if isinstance(content, torch.utils.data.Dataset):
        return torch_arrays(content, source.name)
    if isinstance(content, tuple) and len(content) == 2:
        return {"x": as_numpy(content[0]), "y": as_numpy(content[1])}
    raise InputError(
        f"Cannot train on a {type(content).__name__}. Pass a name, a path, an (x, y) pair, a dict "
        "of arrays, a data frame or a torch data set; or a list of them, one for each site."
    )


def _join_sites(sources: Sequence[Source], loaded: Sequence[Arrays]) -> Arrays:
    parts: dict[str, Arrays] = {}
    for source, site, arrays in zip(sources, site_names(sources), loaded, strict=True):
        if "client" in arrays:
            raise InputError(f"{source.name} names its own sites. Give it as the only --data.")
        for suffix in ("", "_test"):
            if f"y{suffix}" in arrays:
                arrays[f"client{suffix}"] = np.full(len(arrays[f"y{suffix}"]), site)
        parts[source.name] = arrays
    (first_name, first), *others = parts.items()
    for name, arrays in others:
        if _form(arrays) != _form(first):
            raise InputError(
                f"{name} has {_form(arrays)} but {first_name} has {_form(first)}. Give every site "
                "the same arrays and columns."
            )
    return {key: _stacked([arrays[key] for arrays in parts.values()]) for key in first}


def _stacked(parts: Sequence[Any]) -> Any:
    if not any(map(is_sparse, parts)):
        return np.concatenate(parts)
    import scipy.sparse  # slow to import

    return scipy.sparse.vstack(list(map(scipy.sparse.csr_matrix, parts)), "csr")


def _form(arrays: Arrays) -> dict[str, tuple[Any, ...]]:
    # Bytes are pixels, which get scaled, so they must not be mixed with other numbers.
    return {
        key: np.shape(value)[1:] + ("uint8",) * (key[0] == "x" and np.asarray(value).dtype == "u1")
        for key, value in arrays.items()
    }


def site_names(sources: Sequence[Source]) -> list[str]:
    """Each file's stem, or its folder's name where the stems repeat."""
    paths = [Path(source.name) for source in sources]
    unpacked = [p.with_suffix("") if p.suffix.lower() in COMPRESSED else p for p in paths]
    stems = [
        (path.name if path.is_dir() else path.stem)
        if isinstance(source.content, str) and source.content == source.name
        else source.name
        for source, path in zip(sources, unpacked, strict=True)
    ]
    for names in (stems, [path.parent.name for path in paths], [path.name for path in paths]):
        if len(set(names)) == len(names):
            return names
    raise InputError("Two --data files have the same name. Give each site's file its own.")
