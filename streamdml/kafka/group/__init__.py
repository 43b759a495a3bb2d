"""Many workers in one consumer group, with their state in a topic."""
