"""Measure–decide–write loops. Each is given a machine, and with it a clock."""
