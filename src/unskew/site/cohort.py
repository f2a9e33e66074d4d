"""The sites with which a site adds its numbers: those of the plan that it approved.

Sums over two different sets could be solved for a single site, also across studies. So in studies
that are to read nothing but sums, a site pins its set, and only its operator can approve another.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cryptography import x509

from unskew.certificates.bundle import key_digest
from unskew.core.errors import InputError, Refusal, listed, printable
from unskew.core.files import check_format, read_json, write_json
from unskew.privacy.protections import FEWEST_MASKED_SITES

FORMAT = 1
NAME = "cohort.json"


class CohortChanged(Refusal):
    """A study's sites are not the pinned ones, and the operator has not approved that."""


class Cohort:
    """The sites of one study, at the site whose state is in `folder`.

    Args:
        keys: The digest of each site's public key in the approved plan, by the site's name.
        may_change: Whether the operator approved these very sites, so that they replace any others.
    """

    def __init__(self, folder: Path, keys: Mapping[str, str], may_change: bool) -> None:
        self._path, self._keys, self._may_change = folder / NAME, dict(keys), may_change
        self._pinned = pinned_keys(folder)

    def check_names(self, names: Sequence[str], pins: bool) -> None:
        if len(set(names)) < max(len(names), FEWEST_MASKED_SITES):
            raise Refusal(
                f"It adds its numbers only among {FEWEST_MASKED_SITES} or more different sites."
            )
        if set(names) != set(self._keys):
            raise Refusal(f"It adds its numbers only with the plan's sites, {_listed(self._keys)}.")
        if pins and self._pinned not in (None, self._keys) and not self._may_change:
            raise CohortChanged(
                f"It has added its numbers with {_listed(self._pinned or ())}, and sums with other "
                "sites or keys as well could be solved for one site. Have its operator approve the "
                "new sites."
            )

    def check_keys(self, certificates: Mapping[str, bytes], pins: bool) -> None:
        keys = {
            name: key_digest(x509.load_pem_x509_certificate(c)) for name, c in certificates.items()
        }
        if changed := [name for name, key in keys.items() if key != self._keys.get(name)]:
            raise Refusal(
                f"The key of {_listed(changed)} is not the one in the approved plan. Copy the "
                "authority's roster.json to the coordinator, and start the study anew."
            )
        if pins and self._pinned != self._keys:
            write_json(self._path, {"format": FORMAT, "sites": self._keys})
            self._pinned = self._keys


def pinned_keys(folder: Path) -> dict[str, str] | None:
    """Return the digests of the pinned sites' keys by name, or None if none are pinned."""
    if not (path := folder / NAME).exists():
        return None
    found = read_json(path, "cohort")
    if not (isinstance(found, dict) and isinstance(found.get("sites"), dict)):
        raise InputError(f"{path} is damaged. Restore it, or remove it to pin anew.")
    check_format(found.get("format"), FORMAT, path)
    return found["sites"]


def _listed(names: Sequence[str] | Mapping[str, str]) -> str:
    return printable(listed(names, 20))
