"""GTS-ML, gun to sample: between knobs and beam properties."""
