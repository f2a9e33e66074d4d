"""The sites with which a site adds its numbers.

Sums over two different sets could be solved for a single site, also across runs. So in studies that
are to read nothing but sums, a site pins its first set and refuses any other.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from unskew.core.errors import InputError, Refusal, listed, printable
from unskew.core.files import check_format, read_json, write_json
from unskew.privacy.masks import joined
from unskew.privacy.protections import FEWEST_MASKED_SITES

FORMAT = 1
NAME = "cohort.json"
CHANGE = f"If the change is agreed, its operator removes {NAME} from its state folder."


class Cohort:
    """The first cohort is pinned, by its names and the keys of their certificates."""

    def __init__(self, folder: Path, name: str, say: Callable[[str], None]) -> None:
        self._path, self._name, self._say = folder / NAME, name, say
        self._pinned = self._read() if self._path.exists() else None
        self._announced: dict[str, str] = {}

    def check_names(self, names: Sequence[str], pins: bool) -> None:
        if len(set(names)) < max(len(names), FEWEST_MASKED_SITES) or self._name not in names:
            raise Refusal(
                f"It adds its numbers only among {FEWEST_MASKED_SITES} or more different sites."
            )
        if pins and self._pinned is not None and set(names) != set(self._pinned):
            raise Refusal(
                f"It adds its numbers with {listed(self._pinned, 20)}, and sums over "
                f"{printable(listed(names, 20))} as well could be solved for one site. {CHANGE}"
            )

    def check_keys(self, certificates: Mapping[str, bytes], pins: bool) -> None:
        keys = {name: _key_digest(pem) for name, pem in sorted(certificates.items())}
        if pins and self._pinned is None:
            write_json(self._path, {"format": FORMAT, "sites": keys})
            self._pinned = keys
        if pins and (changed := [n for n in keys if keys[n] != (self._pinned or {}).get(n)]):
            raise Refusal(f"The key of {listed(changed)} is not the one that it pinned. {CHANGE}")
        if keys != self._announced:
            self._announced = keys
            self._say(
                f"Masking among {listed(keys, 20)}. Check with their operators, not through the "
                f"coordinator, that all have this fingerprint: {self._fingerprint(keys)}"
            )

    @staticmethod
    def _fingerprint(keys: Mapping[str, str]) -> str:
        fields = (text.encode() for pair in keys.items() for text in pair)
        return hashlib.sha256(joined(*fields)).digest()[:20].hex(" ", 2)

    def _read(self) -> dict[str, str]:
        found = read_json(self._path, "cohort")
        if not (isinstance(found, dict) and isinstance(found.get("sites"), dict)):
            raise InputError(f"{self._path} is damaged. Restore it, or remove it to pin anew.")
        check_format(found.get("format"), FORMAT, self._path)
        return found["sites"]


def _key_digest(certificate: bytes) -> str:
    key = x509.load_pem_x509_certificate(certificate).public_key()
    raw = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(raw).hexdigest()
