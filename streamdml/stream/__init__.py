"""From records in a file to a learner: sources, events and the engine."""
