"""AutoMetric: candidates on one window, their scores, drift, and periodic batch solves."""
