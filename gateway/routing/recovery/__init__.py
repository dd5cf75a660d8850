"""Surviving the loss of a link, of a node, or of what Redis had stored."""
