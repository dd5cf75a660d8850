"""One gateway process: its settings, its parts wired together, and its end."""
