"""The operator panel: a Qt client of the daemon."""
