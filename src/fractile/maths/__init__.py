"""Each formula once, as pure functions of arrays."""
