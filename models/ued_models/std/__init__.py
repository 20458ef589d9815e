"""STD-ML, sample to detector: from a frame to beam properties."""
