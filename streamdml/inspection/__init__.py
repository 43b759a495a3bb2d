"""Looking at a metric: which features count, and pictures."""
