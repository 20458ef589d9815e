"""What is kept of a run: its journal, its archive and its report."""
