"""From records to a model: sources, the engine, checkpoints and the history of revisions."""
