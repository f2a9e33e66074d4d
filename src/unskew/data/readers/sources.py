"""From whatever the user names or passes to one `Dataset`."""

import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from unskew.core import plugins
from unskew.core.errors import InputError, listed, unknown
from unskew.core.files import existing_file
from unskew.core.notes import distinct
from unskew.core.streams import seed_for, seed_globals
from unskew.data import lazy
from unskew.data.checks.whole_dataset import doubts_on_test_set
from unskew.data.dataset import Dataset, Form
from unskew.data.lazy import LazyRows, parts_of
from unskew.data.read_options import ReadOptions
from unskew.data.readers.arrays import ARRAY_NAMES, Arrays, from_arrays, read_npz
from unskew.data.readers.downloads import default_data_dir
from unskew.data.readers.image_folders import load_image_folders
from unskew.data.readers.items import as_numpy, check_same_parts
from unskew.data.readers.known.catalogue import KNOWN
from unskew.data.readers.named_splits import TEST, TRAIN, VALIDATION, are_splits, splits_named
from unskew.data.readers.torch_sets import HELD_OUT_DRAW, is_item_set, item_arrays, rows_of
from unskew.data.sparse import is_sparse

ARRAYS, TABLE, LIBSVM, IMAGES = "arrays", "a table", "LIBSVM rows", "images"
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")


@dataclass(frozen=True)
class Source:
    """A known name, a path or an object in memory. Among several, each is one site."""

    name: str
    content: Any


def by_site(data: Any, name: str = "data") -> dict[str, Any]:
    """A list, or a dict by name, holds one source for each site. A dict of splits stays whole."""
    is_paths = isinstance(data, tuple) and all(isinstance(part, str | os.PathLike) for part in data)
    if isinstance(data, list) or is_paths:
        return {f"site-{number}": part for number, part in enumerate(data)}
    if _is_by_name(data) and not are_splits(data):
        return {str(site): part for site, part in data.items()}
    return {name: data}


def _is_by_name(data: Any) -> bool:
    return isinstance(data, Mapping) and not set(data) & set(ARRAY_NAMES)


def train_and_test(
    sources: Sequence[Source], test: Source | None
) -> tuple[Sequence[Source], Source | None, list[str]]:
    """Take apart data that is given as splits. Return the sites, the test set and any notes."""
    own = {s.name: s.content for s in sources if _is_by_name(s.content) and are_splits(s.content)}
    if len(sources) == 1 and own:
        given = {str(name): part for name, part in sources[0].content.items()}
    elif own:
        given = _splits_of_sites(own, sources)
    elif len(sources) > 1 and are_splits(names := site_names(sources)):
        given = {name: source.content for name, source in zip(names, sources, strict=True)}
    else:
        return sources, test, []
    splits, notes = splits_named(given), []
    if test is not None and TEST in splits:
        raise InputError(f"The data has the split '{splits[TEST]}'. Drop it or --test.")
    if VALIDATION in splits and (test is not None or TEST in splits):
        notes.append(
            f"The split '{splits[VALIDATION]}' is not used. Where validation rows are needed, each "
            "site holds them out of its training rows."
        )
    elif tested := splits.get(VALIDATION):
        notes.append(f"The data has no test split, so '{tested}' is the test set.")
    if test is None and (tested := splits.get(TEST, splits.get(VALIDATION))):
        test = _named(tested, given[tested])
    sites = by_site(given[splits[TRAIN]], splits[TRAIN])
    if splits[TRAIN] in sites:
        return [_named(splits[TRAIN], given[splits[TRAIN]])], test, notes
    return [Source(name, _text_if_path(part)) for name, part in sites.items()], test, notes


def _splits_of_sites(own: Mapping[str, Any], sources: Sequence[Source]) -> dict[str, Any]:
    """Turn each site's splits into each split's sites."""
    by_split: dict[str, dict[str, Any]] = defaultdict(dict)
    for site, parts in own.items():
        named = {str(name): _text_if_path(part) for name, part in parts.items()}
        for split, name in splits_named(named).items():
            by_split[split][site] = named[name]
    if any(len(sites) < len(sources) for sites in by_split.values()):
        raise InputError("The sites differ in their splits. Give each one the same, or none.")
    if len(by_split) > 1 and any(is_table(Source(*site)) for site in by_split[TRAIN].items()):
        raise InputError(
            "Tables take one test set for all the sites. Give the training rows as data= and the "
            "test rows as test=, each as one table with a column that site= names."
        )
    return by_split


def _named(name: str, content: Any) -> Source:
    content = _text_if_path(content)
    return Source(content if isinstance(content, str) else name, content)


def _text_if_path(content: Any) -> Any:
    return str(Path(content).expanduser()) if isinstance(content, str | os.PathLike) else content


def made_by(reference: str) -> Any:
    """What `FILE.py:NAME` is or, if it is a function, returns."""
    with lazy.reading():
        seed_globals(seed_for("data"), lazy.CPU)  # so that a random split in it repeats
        made = plugins.load(reference, "data set")
        try:
            return (
                made()
                if isinstance(made, type) or (callable(made) and not is_item_set(made))
                else made
            )
        except Exception as error:
            raise InputError(
                f"{reference} failed: {plugins.explain(error)}. It is called without arguments, "
                "and returns the data."
            ) from error


def load_dataset(
    sources: Sequence[Source], test: Source | None, reading: ReadOptions, data_dir: Path | None
) -> Dataset:
    reading.check_outcome()
    has_own_test = test is not None
    sources, test, notes = train_and_test(sources, test)
    dataset = _load(sources, test, reading, data_dir)
    if test is not None and not has_own_test and _hides_test_labels(dataset):
        raise InputError(
            f"Every label of the split '{test.name}' is -1, which stands for none. Leave that split "
            "out, and the validation split will be the test set."
        )
    if test is not None:
        notes += doubts_on_test_set(dataset, test.name)
    return replace(dataset, notes=(*dataset.notes, *notes)) if notes else dataset


def _hides_test_labels(dataset: Dataset) -> bool:
    """Benchmarks such as GLUE publish their test rows with the label -1."""
    if dataset.test is None or "-1" not in dataset.classes:
        return False
    hidden = dataset.classes.index("-1")
    return bool((dataset.test.y == hidden).all()) and hidden not in dataset.train.y


def _load(
    sources: Sequence[Source], test: Source | None, reading: ReadOptions, data_dir: Path | None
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
    notes: list[str] = []
    tests = _test_sources(test, sources)
    parts = [_arrays(source, kind, notes, False) for source in sources]
    parts += [_arrays(source, kind, notes, True) for source in tests]
    if kind == LIBSVM:
        width = max(part["x"].shape[1] for part in parts)
        for part in parts:
            part["x"].resize(part["x"].shape[0], width)
    arrays = parts[0] if len(sources) == 1 else _join_sites(sources, parts[: len(sources)])
    if test is not None:
        if "x_test" in arrays:
            raise InputError(f"{sources[0].name} has its own test rows. Drop them or --test.")
        tested = (
            parts[-1] if len(tests) == 1 else _join_sites(tests, parts[len(sources) :], sources)
        )
        arrays |= {f"{key}_test": value for key, value in tested.items()}
        notes = [note for note in notes if note != HELD_OUT_DRAW]
    dataset = from_arrays(
        arrays, ", ".join(source.name for source in sources), reading.outcome_kind
    )
    form: Form = "libsvm" if kind == LIBSVM else "arrays"
    return replace(dataset, form=form, notes=tuple(distinct(notes)))


def _test_sources(test: Source | None, sources: Sequence[Source]) -> list[Source]:
    """One test set or, from a list or a dict by name, one for each site."""
    if test is None:
        return []
    own, names = test.content, [source.name for source in sources]
    if isinstance(own, list) and len(own) == len(names):
        own = dict(zip(names, own, strict=True))
    elif not isinstance(own, list | Mapping) or set(by_site(own, "")) == {""}:
        return [test]
    if isinstance(own, list) or set(map(str, own)) != set(names):
        raise InputError(
            f"test= must be one data set, or one for each of the sites {listed(names)}, given as "
            "data= gives them."
        )
    by_name = {str(name): _text_if_path(part) for name, part in own.items()}
    return [Source(f"the test set of {name}", by_name[name]) for name in names]


def _known(name: str, reading: ReadOptions, data_dir: Path) -> Dataset:
    data = KNOWN[name].load(data_dir)
    if isinstance(data, Dataset):
        _check_no_columns(name, reading)
        _check_classes(name, reading)
        return data
    reading = replace(
        reading,
        label=None if reading.outcome_kind == "survival" else reading.label or data.label,
        site=reading.site or data.site,
        categorical=(*data.categorical, *reading.categorical),
        missing=(*data.missing, *reading.missing),
    )
    sites = [Source(site, frame) for site, frame in data.sites.items()]
    test = None if data.test is None else Source(f"{name}'s test set", data.test)
    return replace(_tables(sites, test, reading), name=name)


def _images(sources: Sequence[Source], test: Source | None, reading: ReadOptions) -> Dataset:
    paths = [Path(source.content) for source in sources]
    folders = dict(zip(site_names(sources), paths, strict=True))
    load = partial(load_image_folders, folders, Path(test.content) if test else None)
    dataset = load(reading.image_size)
    _check_no_columns(dataset.name, reading)  # last, as a folder of tables gets better advice
    _check_classes(dataset.name, reading)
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


def _tables(sources: Sequence[Source], test: Source | None, reading: ReadOptions) -> Dataset:
    from unskew.data.readers.tables.roles import table_dataset  # slow to import

    sites = [*site_names(sources), *(site_names([test]) if test else ())]
    contents = {source.name: source.content for source in sources}
    return table_dataset(contents, sites, (test.name, test.content) if test else None, reading)


def is_frame(value: object) -> bool:
    """Of pandas, Polars or Arrow. A caller with one has imported its library already."""
    kinds = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))
    return any(isinstance(value, getattr(sys.modules.get(m), name, ())) for m, name in kinds)


def is_table(source: Source) -> bool:
    """Tell whether a source is a table of the user's, in a file or a data frame."""
    is_known = isinstance(source.content, str) and source.content in KNOWN
    return not is_known and _kind(source) == TABLE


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
    from unskew.data.readers.tables.files import holds_libsvm  # slow to import

    return LIBSVM if holds_libsvm(path) else TABLE


def _check_no_columns(name: str, reading: ReadOptions) -> None:
    if flags := reading.column_flags():
        raise InputError(f"{name} has no columns. Drop {listed(flags)}.")


def _check_classes(name: str, reading: ReadOptions) -> None:
    if reading.outcome_kind != "classes":
        raise InputError(f"The labels of {name} are classes. Drop --outcome {reading.outcome}.")


def _check_no_image_size(name: str, reading: ReadOptions) -> None:
    if reading.image_size is not None:
        raise InputError(f"--image-size is for folders of images, and {name} is none. Drop it.")


def _arrays(source: Source, kind: str, notes: list[str], is_test: bool) -> Arrays:
    content = source.content
    if kind == LIBSVM:
        from unskew.data.readers.tables.libsvm import read_libsvm

        return dict(zip("xy", read_libsvm(Path(content)), strict=True))
    if isinstance(content, str):
        return read_npz(content, "data file")
    if isinstance(content, Mapping):
        return {key: as_numpy(value) for key, value in content.items()}
    if is_item_set(content):
        return item_arrays(content, source.name, notes, is_test)
    if isinstance(content, tuple) and len(content) == 2:
        return {"x": as_numpy(content[0]), "y": as_numpy(content[1])}
    raise InputError(
        f"Cannot train on a {type(content).__name__}. Pass a name, a path, an (x, y) pair, a dict "
        "of arrays, a data frame or a torch data set; or a list of them, one for each site."
    )


def _join_sites(
    sources: Sequence[Source], loaded: Sequence[Arrays], sites: Sequence[Source] = ()
) -> Arrays:
    """The sites are named after `sites`, or else after the `sources` themselves."""
    parts: dict[str, Arrays] = {}
    for source, site, arrays in zip(sources, site_names(sites or sources), loaded, strict=True):
        if "client" in arrays:
            raise InputError(f"{source.name} names its own sites. Give it as the only --data.")
        for suffix in ("", "_test"):
            if f"y{suffix}" in arrays:
                arrays[f"client{suffix}"] = np.full(len(arrays[f"y{suffix}"]), site)
        parts[source.name] = arrays
    (first_name, first), *others = parts.items()
    for name, arrays in others:
        check_same_parts(parts_of(first.get("x")), parts_of(arrays.get("x")), first_name, name)
        if _form(arrays) != _form(first):
            raise InputError(
                f"{name} has {_form(arrays)} but {first_name} has {_form(first)}. Give every site "
                "the same arrays and columns."
            )
    return {key: _stacked([arrays[key] for arrays in parts.values()]) for key in first}


def _stacked(parts: Sequence[Any]) -> Any:
    if any(isinstance(part, LazyRows) for part in parts):
        return LazyRows.concatenate([p if isinstance(p, LazyRows) else rows_of(p) for p in parts])
    if not any(map(is_sparse, parts)):
        return np.concatenate(parts)
    import scipy.sparse  # slow to import

    return scipy.sparse.vstack(list(map(scipy.sparse.csr_matrix, parts)), "csr")


def _form(arrays: Arrays) -> dict[str, tuple[Any, ...]]:
    # Bytes are pixels, which get scaled, so they must not be mixed with other numbers.
    shaped = {k: v if hasattr(v, "dtype") else np.asarray(v) for k, v in arrays.items()}
    return {
        key: value.shape[1:] + ("uint8",) * (key[0] == "x" and value.dtype == "u1")
        for key, value in shaped.items()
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
