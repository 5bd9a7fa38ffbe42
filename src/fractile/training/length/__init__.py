"""How long a run trains: to a step count, to a deadline, or until it stops improving."""
