"""A trained network: as users call it, and as a plain record for evaluation, reports and the export."""
