"""`SparseMetric`: a learner for rows in which an absent feature is 0."""
