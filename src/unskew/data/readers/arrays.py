"""Data given as arrays: in an `.npz` file or a dict."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unskew.core.errors import InputError, unknown
from unskew.core.files import existing_file
from unskew.data.dataset import Dataset, Rows, with_absent_numbers
from unskew.data.large_numbers import are_rounded
from unskew.data.lazy import LazyRows, parts_of
from unskew.data.readers.items import as_inputs, check_same_parts
from unskew.data.readers.numeric_labels import labels_of_array
from unskew.data.sparse import is_sparse
from unskew.outcomes.base import OutcomeKind

Arrays = dict[str, Any]
ARRAY_NAMES = tuple(a + b for b in ("", "_test") for a in ("x", "y", "client", "domain", "group"))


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


def from_arrays(given: Mapping[str, Any], name: str, kind: OutcomeKind = "classes") -> Dataset:
    """Check arrays named as in an `.npz` file, and number their classes, sites and domains."""
    arrays: dict[str, Any] = {
        key: value if is_sparse(value) or isinstance(value, LazyRows) else np.asarray(value)
        for key, value in given.items()
        if value is not None
    }
    _check_names(arrays, name)
    _check_lengths(arrays, name, kind)
    classes, y, y_test = _labels(arrays, name, kind)
    sites, site, site_test = _number(arrays.get("client"), arrays.get("client_test"))
    if site is not None and len(np.unique(site)) < len(sites):
        stray = sites[np.setdiff1d(np.arange(len(sites)), site)[0]]
        raise InputError(f"In {name}, site '{stray}' has only test rows. Add or remove its rows.")
    _, domain, domain_test = _number(arrays.get("domain"), arrays.get("domain_test"))
    _, group, group_test = _number(arrays.get("group"), arrays.get("group_test"))
    train = Rows(checked_inputs(arrays["x"], "x", name), y, site, domain, group)
    if y_test is None:
        return Dataset(name, train, None, classes, sites, outcome_kind=kind)
    test = Rows(
        checked_inputs(arrays["x_test"], "x_test", name), y_test, site_test, domain_test, group_test
    )
    check_same_parts(parts_of(train.x), parts_of(test.x), name, "its test set")
    if (test.x.shape[1:], test.x.dtype.kind) != (train.x.shape[1:], train.x.dtype.kind):
        raise InputError(
            f"In {name}, x has {train.x.dtype} rows of shape {train.x.shape[1:]} but x_test has "
            f"{test.x.dtype} rows of shape {test.x.shape[1:]}. Prepare both in the same way."
        )
    return Dataset(name, train, test, classes, sites, outcome_kind=kind)


def _check_names(arrays: Mapping[str, np.ndarray], name: str) -> None:
    for key in arrays:
        if key not in ARRAY_NAMES:
            raise unknown(f"array in {name}:", key, ARRAY_NAMES)
    needed = {"x", "y"}
    for key in arrays:
        if key.endswith("_test"):
            needed |= {"x_test", "y_test", key.removesuffix("_test")}
    if missing := sorted(needed - set(arrays)):
        raise InputError(f"{name} lacks the array '{missing[0]}'. Add it.")


def _check_lengths(arrays: dict[str, np.ndarray], name: str, kind: OutcomeKind) -> None:
    for key, array in arrays.items():
        if array.ndim == 0 or 0 in array.shape:
            raise InputError(f"In {name}, '{key}' is empty. Give it one entry for each row.")
    for key, array in arrays.items():
        inputs = "x_test" if key.endswith("_test") else "x"
        timed = kind == "survival" and key[0] == "y" and len(array) == arrays[inputs].shape[0]
        if key == inputs or timed:
            continue
        if array.size != len(array) or len(array) != arrays[inputs].shape[0]:
            raise InputError(
                f"In {name}, '{key}' has shape {array.shape} but '{inputs}' has "
                f"{arrays[inputs].shape[0]:,} rows. Give one value for each row (not one-hot)."
            )
        arrays[key] = array.reshape(-1)
        if (blank := np.flatnonzero([v is None or v != v for v in arrays[key].tolist()])).size:
            raise InputError(f"In {name}, '{key}' is missing at index {blank[0]}. Fill it in.")


def checked_inputs(x: Any, key: str, name: str) -> Any:
    if isinstance(x, LazyRows):  # each item is checked as it is read
        return x
    if x.dtype.kind not in "biuf":
        raise InputError(f"In {name}, '{key}' holds {x.dtype} values. Convert them to numbers.")
    if is_sparse(x):
        x = x.tocsr()
        x = x.astype(as_inputs(x.data).dtype if are_rounded(x.data).any() else np.float32)
        x.sum_duplicates()
        if (bad := np.flatnonzero(~np.isfinite(x.data))).size:
            row = x.indptr.searchsorted(bad[0], "right") - 1
            raise InputError(f"In {name}, '{key}' is NaN or infinite at index {row}. Fill it in.")
        return x
    if x.dtype.kind == "f" and not (finite := np.isfinite(x)).all():
        row = np.flatnonzero(~finite.reshape(len(x), -1).all(1))[0]
        raise InputError(f"In {name}, '{key}' is NaN or infinite at index {row}. Fill it in.")
    return as_inputs(x)


def _labels(
    arrays: Mapping[str, np.ndarray], name: str, kind: OutcomeKind
) -> tuple[list[str], np.ndarray, np.ndarray | None]:
    y, y_test = arrays["y"], arrays.get("y_test")
    if kind != "classes":
        tested = None if y_test is None else labels_of_array(y_test, "y_test", name, kind)
        return [], labels_of_array(y, "y", name, kind), tested
    if y.dtype.kind == "f" and (y % 1 != 0).any():
        raise InputError(
            f"In {name}, the label is continuous (such as {y[y % 1 != 0][0]:g}). To predict the "
            "number, add --outcome regression. Or cut it into classes first."
        )
    classes, codes, test_codes = _number(y, y_test)
    assert codes is not None
    names = with_absent_numbers(classes)
    place = {name: index for index, name in enumerate(names)}
    places = np.array([place[name] for name in classes])
    return names, places[codes], None if test_codes is None else places[test_codes]


def _number(
    train: np.ndarray | None, test: np.ndarray | None
) -> tuple[list[str], np.ndarray | None, np.ndarray | None]:
    """The distinct values in sorted order, and each row's place among them."""
    if train is None:
        return [], None, None
    parts = [_comparable(part) for part in (train, test) if part is not None]
    if {part.dtype.kind for part in parts} == {"i", "u"}:  # NumPy would join them as floats
        parts = [part.astype(object) for part in parts]
    values, codes = np.unique(np.concatenate(parts), return_inverse=True)
    return (
        list(map(str, values)),
        codes[: len(train)],
        None if test is None else codes[len(train) :],
    )


def _comparable(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" and (values % 1 == 0).all() and abs(values).max() < 2.0**63:
        return values.astype(np.int64)
    return values.astype(str) if values.dtype.kind in "OS" else values
