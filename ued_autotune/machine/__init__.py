"""Knobs and camera over Channel Access, and the guard through which every write goes."""
