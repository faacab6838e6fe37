"""Processes: which loops a role runs, and how commands start, watch and stop their workers."""
