"""Both stages' networks, with their inputs, datasets, training and shipped weights."""
