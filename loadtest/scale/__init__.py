"""Scenarios of one large thing each. A scenario takes the share of its full size, and yields tables."""
