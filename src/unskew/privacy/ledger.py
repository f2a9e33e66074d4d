"""The privacy that a site has spent over all its runs, and what its open runs have reserved.

A line is on disk before its reply leaves. Only the lines bear on the guarantee: a run that loses
its reservation must reserve again before its next step.
"""

import os
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import (
    AwareDatetime,
    BaseModel,
    Field,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from unskew.core.errors import InputError
from unskew.core.files import check_format, write_atomic
from unskew.privacy.accountant import Mechanism, epsilon_of

NAME, RESERVED = "privacy.jsonl", "reserved.json"
FORMAT = 1
DELTA = 1e-5  # the largest at which `--max-epsilon` is judged
RESERVED_FOR = timedelta(days=7)


class Steps(BaseModel):
    """Noised steps of one run. `group` is the column that names the unit, if any."""

    format: int = FORMAT
    run: str
    unit: Literal["row", "group"]
    group: str | None = None
    noise_multiplier: PositiveFloat
    sampling_rate: float = Field(gt=0, le=1)
    steps: PositiveInt

    @property
    def mechanism(self) -> Mechanism:
        return Mechanism(self.noise_multiplier, self.sampling_rate, self.steps)


class Charge(Steps):
    """Steps that were taken. `ask` is the round, the part, the task and its ordinal."""

    ask: tuple[int, int, str, int]


class Reservation(Steps):
    """Steps that a run has yet to take. They are those after its first `charged` steps."""

    charged: int = 0
    until: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC) + RESERVED_FOR)


_RESERVATIONS = TypeAdapter(list[Reservation])


class PrivacyLedger:
    def __init__(self, folder: Path) -> None:
        self.path, self._reserved_path = folder / NAME, folder / RESERVED
        *lines, last = self.path.read_bytes().split(b"\n") if self.path.exists() else [b""]
        lines += [last] * last.strip().endswith(b"}")  # else it is torn, and its reply never left
        self.charges = [self._read(n, line) for n, line in enumerate(lines, 1) if line.strip()]
        self._steps_charged: Counter[str] = Counter()  # by run
        for charge in self.charges:
            self._steps_charged[charge.run] += charge.steps
        if last:
            write_atomic(self.path, b"".join(line + b"\n" for line in lines))

    def add(self, charge: Charge) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(charge.model_dump_json() + "\n")
            file.flush()
            os.fsync(file.fileno())
        self.charges.append(charge)
        self._steps_charged[charge.run] += charge.steps

    def epsilon(self, *planned: Mechanism, delta: float = DELTA) -> float:
        """Compose all that was spent with the `planned` steps."""
        spent = [charge.mechanism for charge in self.charges]
        return epsilon_of([*spent, *planned], min(delta, DELTA)) if spent or planned else 0.0

    def reservations(self) -> list[Reservation]:
        """What each open run has yet to take of its reservation, unless that has lapsed."""
        if not self._reserved_path.exists():
            return []
        try:
            stored = _RESERVATIONS.validate_json(self._reserved_path.read_bytes())
        except ValidationError:
            raise InputError(
                f"{self._reserved_path} is damaged. Delete it: open runs then reserve again."
            ) from None
        remaining = []
        for entry in stored:
            check_format(entry.format, FORMAT, self._reserved_path)
            charged = self._steps_charged[entry.run]
            steps = entry.steps - (charged - entry.charged)
            if steps > 0 and entry.until > datetime.now(UTC):
                remaining.append(entry.model_copy(update={"steps": steps, "charged": charged}))
        return remaining

    def reserve(self, reservation: Reservation) -> None:
        """Set steps aside for a run, in place of any that it had reserved."""
        charged = self._steps_charged[reservation.run]
        self._store(reservation.run, reservation.model_copy(update={"charged": charged}))

    def release(self, run: str) -> None:
        """Free what a run has reserved and not taken, once it has ended."""
        if self._reserved_path.exists():
            self._store(run)

    def _store(self, replaced_run: str, *added: Reservation) -> None:
        others = [entry for entry in self.reservations() if entry.run != replaced_run]
        write_atomic(self._reserved_path, _RESERVATIONS.dump_json([*others, *added], indent=2))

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
