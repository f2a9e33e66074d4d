"""From whatever the user names or passes to one `Dataset`."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unskew.core.errors import InputError, unknown
from unskew.core.files import existing_file
from unskew.data.dataset import Dataset, from_arrays
from unskew.data.downloads import default_data_dir
from unskew.data.frames import Columns, frame_arrays, is_frame
from unskew.data.known import KNOWN

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Source:
    """A known name, a path or an object in memory. Among several, each is one site."""

    name: str
    content: Any


def load_dataset(
    sources: Sequence[Source], test: Source | None, columns: Columns, data_dir: Path | None
) -> Dataset:
    for source in sources:
        if isinstance(source.content, str) and source.content in KNOWN:
            if len(sources) > 1 or test is not None:
                raise InputError(
                    f"'{source.content}' is complete. Drop the other --data or --test."
                )
            return KNOWN[source.content].load(data_dir or default_data_dir())
    arrays = _arrays(sources[0], columns) if len(sources) == 1 else _join_sites(sources, columns)
    if test is not None:
        if "x_test" in arrays:
            raise InputError(f"{sources[0].name} has its own test rows. Drop them or --test.")
        arrays |= {f"{key}_test": value for key, value in _arrays(test, columns).items()}
    return from_arrays(arrays, ", ".join(source.name for source in sources))


def read_npz(path: Path | str, role: str) -> dict[str, np.ndarray]:
    file = existing_file(path, role)
    try:
        if not zipfile.is_zipfile(file):
            raise zipfile.BadZipFile("not an archive")
        with np.load(file, allow_pickle=False) as archive:
            return {name: archive[name] for name in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"The {role} {file} is not an .npz of plain arrays ({error}). Save it with "
            "numpy.savez, with numbers or strings and no Python objects."
        ) from None


def _arrays(source: Source, columns: Columns) -> Arrays:
    content = source.content
    if is_frame(content):
        return frame_arrays(content, columns, source.name)
    if columns != Columns():
        raise InputError(
            f"{source.name} has no columns. Drop --label, --site, --domain and --drop."
        )
    if isinstance(content, str):
        return _file_arrays(content)
    if isinstance(content, Mapping):
        return {key: _numpy(value) for key, value in content.items()}
    if isinstance(content, torch.utils.data.Dataset):
        return _torch_arrays(content, source.name)
    if isinstance(content, tuple) and len(content) == 2:
        return {"x": _numpy(content[0]), "y": _numpy(content[1])}
    raise InputError(
        f"Cannot train on a {type(content).__name__}. Pass a name, a path, an (x, y) pair, a dict "
        "of arrays, a data frame or a torch data set; or a list of them, one for each site."
    )


def _file_arrays(text: str) -> Arrays:
    path = Path(text)
    if not path.suffix and not path.exists() and len(path.parts) == 1:
        raise unknown("data set", text, KNOWN, "A path to an .npz file also works.")
    if existing_file(path, "data file").suffix.lower() != ".npz":
        raise InputError(f"Cannot read {path}. Give an .npz file with the arrays x and y.")
    return read_npz(path, "data file")


def _torch_arrays(dataset: Any, name: str) -> Arrays:
    streamed = isinstance(dataset, torch.utils.data.IterableDataset)
    items = list(dataset) if streamed else [dataset[index] for index in range(len(dataset))]
    try:
        return {
            "x": np.stack([_numpy(x) for x, _ in items]),
            "y": np.stack([_numpy(y) for _, y in items]),
        }
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Could not gather {name} ({error}). Each item must be (input, label), with inputs of "
            "one shape."
        ) from None


def _numpy(value: Any) -> Any:
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value


def _join_sites(sources: Sequence[Source], columns: Columns) -> Arrays:
    parts: dict[str, Arrays] = {}
    for source, site in zip(sources, _site_names(sources), strict=True):
        arrays = _arrays(source, columns)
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
    return {key: np.concatenate([arrays[key] for arrays in parts.values()]) for key in first}


def _form(arrays: Arrays) -> dict[str, tuple[Any, ...]]:
    # Bytes are pixels, which get scaled, so they must not be mixed with other numbers.
    return {
        key: np.shape(value)[1:] + ("uint8",) * (key[0] == "x" and np.asarray(value).dtype == "u1")
        for key, value in arrays.items()
    }


def _site_names(sources: Sequence[Source]) -> list[str]:
    """Each file's stem, or its folder's name where the stems repeat."""
    paths = [Path(source.name) for source in sources]
    for names in ([path.stem for path in paths], [path.parent.name for path in paths]):
        if len(set(names)) == len(names):
            return names
    raise InputError("Two --data files have the same name. Give each site's file its own.")
