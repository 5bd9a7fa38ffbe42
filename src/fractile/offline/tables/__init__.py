"""From a table of past decisions, as people save it, to typed columns and whole episodes."""
