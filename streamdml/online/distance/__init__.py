"""The champion's distance as users read it: as a `Metric`, a map, neighbours and pairs."""
