"""The privacy that a site has spent, over all its runs. A line is on disk before its reply leaves."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from unskew.core.errors import InputError
from unskew.core.files import write_atomic
from unskew.experiment.options.files import check_format
from unskew.training.private.accountant import Mechanism, epsilon_of

NAME = "privacy.jsonl"
FORMAT = 1
DELTA = 1e-5  # the largest at which `--max-epsilon` is judged


class Charge(BaseModel):
    """`ask` is the round, the part, the task and its ordinal. `group` is the unit's column."""

    format: int = FORMAT
    run: str
    ask: tuple[int, int, str, int]
    unit: Literal["row", "group"]
    group: str | None = None
    noise_multiplier: PositiveFloat
    sampling_rate: float = Field(gt=0, le=1)
    steps: PositiveInt


class PrivacyLedger:
    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        *lines, last = self.path.read_bytes().split(b"\n") if self.path.exists() else [b""]
        lines += [last] * last.strip().endswith(b"}")  # else it is torn, and its reply never left
        self.charges = [self._read(n, line) for n, line in enumerate(lines, 1) if line.strip()]
        if last:
            write_atomic(self.path, b"".join(line + b"\n" for line in lines))

    def add(self, charge: Charge) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(charge.model_dump_json() + "\n")
            file.flush()
            os.fsync(file.fileno())
        self.charges.append(charge)

    def epsilon(self, *planned: Mechanism, delta: float = DELTA) -> float:
        """Of all its lines, and the `planned` steps."""
        spent = [Mechanism(c.noise_multiplier, c.sampling_rate, c.steps) for c in self.charges]
        return epsilon_of([*spent, *planned], min(delta, DELTA)) if spent or planned else 0.0

    def _read(self, number: int, line: bytes) -> Charge:
        try:
            charge = Charge.model_validate_json(line.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError:
            raise InputError(
                f"Line {number} of the privacy ledger {self.path} is damaged, so what this site has "
                "spent is unknown. Restore the file from a backup."
            ) from None
        check_format(charge.format, FORMAT, self.path)
        return charge
