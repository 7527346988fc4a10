"""Questions about algorithms and fits."""
