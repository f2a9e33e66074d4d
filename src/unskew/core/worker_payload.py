"""Objects on their way to our own worker processes, with the users' code that they need."""

from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

from unskew.core import plugins, tree
from unskew.core.errors import InputError


class WorkerPayload:
    """`value`, pickled. `keep_apart` is offered each array, and returns False to take it out."""

    def __init__(self, value: Any, keep_apart: Callable[[Any], bool] | None = None) -> None:
        self._code = plugins.sources()
        # A record that is pickled whole, not by its name, must be registered anew.
        records = [(k, tag) for k, tag in tree.TAGS.items() if _is_local(k)]
        self._pickled = pack((value, records), keep_apart)

    @property
    def nbytes(self) -> int:
        return len(self._pickled)

    def load(self, arrays: Iterable[Any] = ()) -> Any:
        plugins.adopt(self._code)
        value, records = cloudpickle.loads(self._pickled, buffers=arrays)
        for kind, tag in records:
            tree.register(kind, tag)
        return value


def _is_local(kind: type) -> bool:
    return kind.__module__ == "__main__" or "<locals>" in kind.__qualname__


def pack(value: Any, keep_apart: Callable[[Any], bool] | None = None) -> bytes:
    try:
        return cloudpickle.dumps(value, buffer_callback=keep_apart)
    except Exception as error:
        raise InputError(
            f"The model or method cannot be sent to the workers ({plugins.explain(error)}). "
            "Define it in a file, and name it as FILE.py:NAME."
        ) from error


unpack = cloudpickle.loads
