"""Frames in, beam properties out."""
