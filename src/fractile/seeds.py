"""Seeds for the host, derived from the run's own."""

import hashlib


def derived_seed(*parts: object) -> int:
    """A 32-bit seed for each distinct list of parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())
