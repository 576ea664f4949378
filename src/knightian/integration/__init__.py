"""Variables into points and log-weights, placed where the worst case needs them."""
