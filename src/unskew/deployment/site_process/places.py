"""How far a site has come in each study by files, so that it knows a late or a second request."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from unskew.core.errors import InputError
from unskew.core.files import check_format, read_json, write_json

FORMAT = 1
NAME = "mailbox.json"


class Place(BaseModel):
    """The latest exchange, the digest of its request, and the readable copy of its answer."""

    exchange: int = 0
    request: str = ""
    copy_path: str = ""
    has_ended: bool = False


class Places:
    """Each study's place, by the random name of its carrying-out."""

    def __init__(self, state: Path) -> None:
        self._path = state / NAME
        self._places: dict[str, Place] = {}
        if self._path.exists():
            found = read_json(self._path, "record of the mailbox")
            try:
                check_format(found["format"], FORMAT, self._path)
                self._places = {k: Place.model_validate(v) for k, v in found["studies"].items()}
            except (AttributeError, KeyError, TypeError, ValidationError):
                raise InputError(f"{self._path} is damaged. Restore it from a copy.") from None

    def of(self, study: str) -> Place:
        return self._places.get(study, Place())

    def put(self, study: str, place: Place) -> None:
        if place != self.of(study):
            self._places[study] = place
            studies = {name: place.model_dump() for name, place in self._places.items()}
            write_json(self._path, {"format": FORMAT, "studies": studies})

    def end(self, study: str) -> None:
        self.put(study, Place(has_ended=True))
