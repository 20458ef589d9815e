"""A simulated UED beamline: the machine itself, and a soft IOC that serves it."""
