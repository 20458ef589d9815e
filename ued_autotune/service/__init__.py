"""The daemon: live diagnostics, the one writer, and the PVs through which it is driven."""
