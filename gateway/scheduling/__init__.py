"""Who goes next, and when: fair shares of a pool, and pauses between attempts."""
