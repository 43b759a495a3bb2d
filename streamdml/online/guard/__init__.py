"""The guard, which serves the live map only while no simpler or earlier one does better."""
