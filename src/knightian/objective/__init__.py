"""V over blocks of θ, with its slope, curvature and error."""
