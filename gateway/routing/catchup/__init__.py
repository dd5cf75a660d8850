"""Giving a socket what it missed, or saying that this is not possible."""
