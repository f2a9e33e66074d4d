"""A snapshot of the Python state that some code could read, to see it change and to undo that."""

from collections.abc import Callable, Iterable, Mapping
from operator import is_
from types import CellType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unskew.core.reach import Reach, slots_of

MOST_VALUES = 2**24  # of an array that is copied
SAMPLED_VALUES = 2**16  # of a larger frozen parameter, which is also watched by its version
BY_VALUE = (int, float, str)


class PythonState:
    """All that `roots` could read now. See `Reach` for the arguments."""

    def __init__(self, roots: Iterable[Any], weights: Iterable[Tensor] = ()) -> None:
        self.reach = reach = Reach(roots, weights)
        large = [a for a in reach.arrays if _size(a) > MOST_VALUES and not _is_sampled(a)]
        self.hidden = reach.hidden or (f"an array of {_size(large[0]):,} values" if large else "")
        self._copies: list[_Namespace | _Container | _Array] = [
            *(_Namespace(*namespace) for namespace in reach.namespaces),
            *map(_Container, reach.containers),
            *(_Array(a) for a in reach.arrays if 0 < _size(a) <= MOST_VALUES or _is_sampled(a)),
        ]

    def has_changed(self) -> bool:
        return any(copy.has_changed() for copy in self._copies)

    def restore(self) -> bool:
        """Undo any change, and tell whether there was one."""
        changed = [copy for copy in self._copies if copy.has_changed()]
        for copy in changed:
            copy.restore()
        return bool(changed)


class _Namespace:
    """A dict, a class or an object's slots, as far as its names are among those that `count`."""

    def __init__(self, owner: Any, counts: Callable[[Any], bool] | None) -> None:
        self._owner, self._counts = owner, counts
        self._saved = self._read()

    def has_changed(self) -> bool:
        now, saved = self._read(), self._saved
        return bool(now or saved) and not (
            _same(list(now), list(saved)) and _same(list(now.values()), list(saved.values()))
        )

    def restore(self) -> None:
        owner, added = self._owner, self._read().keys() - self._saved.keys()
        if isinstance(owner, dict):
            for name in added if self._counts else list(owner):
                del owner[name]
            for name, value in self._saved.items():
                owner[name] = value
            return
        for name in added:
            delattr(owner, name)
        for name, value in self._saved.items():
            setattr(owner, name, value)

    def _read(self) -> Mapping[Any, Any]:
        owner, counts = self._owner, self._counts
        if not isinstance(owner, dict):
            owner = vars(owner) if isinstance(owner, type) else slots_of(owner)
        return {k: v for k, v in owner.items() if counts(k)} if counts else dict(owner.items())


class _Container:
    """A list, a set, a queue or a closure's cell."""

    def __init__(self, container: Any) -> None:
        self._container = container
        self._saved = self._read()

    def has_changed(self) -> bool:
        return not _same(self._read(), self._saved)

    def restore(self) -> None:
        container = self._container
        if not isinstance(container, CellType):
            container.clear()
            (container.update if isinstance(container, set) else container.extend)(self._saved)
        elif self._saved:
            (container.cell_contents,) = self._saved
        else:
            del container.cell_contents

    def _read(self) -> list[Any]:
        if not isinstance(self._container, CellType):
            return list(self._container)
        return [] if self._container == CellType() else [self._container.cell_contents]


class _Array:
    """A tensor or a NumPy array, by its values: a change through `.data` leaves no other trace."""

    def __init__(self, array: Any) -> None:
        self._array, self._is_sampled = array, _is_sampled(array)
        self._version = array._version if self._is_sampled else None
        values = self._read()
        self._saved: Any = values.clone() if isinstance(values, Tensor) else values.copy()

    def has_changed(self) -> bool:
        now, saved = self._read(), self._saved
        if isinstance(now, np.ndarray):
            return now.tobytes() != saved.tobytes()
        if now.shape != saved.shape or (self._is_sampled and self._array._version != self._version):
            return True
        return not (torch.equal(now, saved) or now.allclose(saved, 0, 0, equal_nan=True))

    def restore(self) -> None:
        if isinstance(self._array, np.ndarray):
            self._array[...] = self._saved
        elif self._array.shape == self._saved.shape and not self._array.is_sparse:
            self._array.data.copy_(self._saved)

    def _read(self) -> Any:
        array = self._array
        if isinstance(array, np.ndarray):
            return array
        if self._is_sampled:
            return array.detach().reshape(-1)[:: array.numel() // SAMPLED_VALUES + 1]
        return array.detach() if array.layout == torch.strided else array.detach().to_dense()


def _same(now: list[Any], saved: list[Any]) -> bool:
    return len(now) == len(saved) and (
        all(map(is_, now, saved))
        or all(
            a is b or (type(a) is type(b) and type(a) in BY_VALUE and a == b)
            for a, b in zip(now, saved, strict=True)
        )
    )


def _size(array: Tensor | np.ndarray) -> int:
    if isinstance(array, np.ndarray):
        return array.size
    return 0 if nn.parameter.is_lazy(array) or array.is_meta else array.numel()


def _is_sampled(array: Tensor | np.ndarray) -> bool:
    return isinstance(array, nn.Parameter) and _size(array) > SAMPLED_VALUES
