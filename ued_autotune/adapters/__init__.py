"""ued-autotune in the tools that facilities already run. Each module needs its own extra."""
