"""What makes a limit checked: its key before training, and a search and a test on fresh episodes after it."""
