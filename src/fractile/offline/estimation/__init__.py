"""What a policy would return, from logs of other decisions alone."""
