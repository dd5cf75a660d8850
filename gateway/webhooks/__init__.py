"""Signed calls to the application's backend, and the process that sends it events."""
