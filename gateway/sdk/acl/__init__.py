"""A tenant's access as a whole: where it comes from, and importing, exporting and syncing it."""
