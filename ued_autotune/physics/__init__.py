"""From knobs to particles at the sample, and from particles to a frame."""
