"""How many patients the gate will need, found by running it on simulated cohorts."""
