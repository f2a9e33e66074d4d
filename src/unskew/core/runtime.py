"""What the engine and the executor of one run share with the code that started it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from unskew.core.stop import StopRequest


@dataclass
class Runtime:
    folder: Path | None = None  # for the checkpoints
    stop: StopRequest = field(default_factory=StopRequest)
    announce: Callable[[str], None] = lambda text: None
    plans: dict[str, str] = field(default_factory=dict)  # each rule's path, which a resume repeats
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        """Tell the user once, and keep it for the summary."""
        if text not in self.notes:
            self.notes.append(text)
            self.announce(text)
