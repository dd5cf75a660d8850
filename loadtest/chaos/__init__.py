"""Seeded faults against two nodes under traffic, and a checker of what the clients received."""
