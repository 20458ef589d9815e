"""What scripts and commands call. `ued_autotune` gives the public names."""
