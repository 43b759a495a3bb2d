"""A dense learner in a group of workers."""
