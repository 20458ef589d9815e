"""Relativistic particle tracking from cathode to sample, with space charge."""
