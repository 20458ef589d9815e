"""The vocabulary that every other package shares: knobs, beams, goals, sites and errors."""
