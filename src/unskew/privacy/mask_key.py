"""The key that an answer carries for the next masked sum. It needs no `sites` extra to import."""

from unskew.core.tree import record


@record
class MaskKey:
    """A site's one-time public key for its next sum. The signature covers the study as well.

    Attributes:
        request: The digest of the request that the site has just answered. Empty with a first key.
        people: The people behind its update for that request, if it has one without noise.
    """

    public_key: bytes
    request: bytes
    people: int | None
    signature: bytes
    certificate: bytes
