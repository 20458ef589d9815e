"""What can be learned of a camera from its own frames, with no model of it."""
