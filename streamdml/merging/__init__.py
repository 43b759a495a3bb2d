"""One metric from many learners, each of which has seen a part of the stream."""
