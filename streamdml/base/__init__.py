"""What every other part builds on: rows, the metric, saved states and the model protocol."""
