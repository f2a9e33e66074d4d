"""The fingerprint of a cohort: the sites of a study, with their keys."""

import hashlib
import json
from collections.abc import Mapping


def cohort_fingerprint(keys: Mapping[str, str]) -> str:
    """Hash the digests of the sites' public keys, which `keys` has by the sites' names."""
    return hashlib.sha256(json.dumps(sorted(keys.items())).encode()).digest()[:20].hex("-", 2)
