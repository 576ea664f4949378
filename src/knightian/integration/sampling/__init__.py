"""Sobol points from a mixture of proposals, for layers of many coordinates."""
