"""Nested adaptive quadrature, for layers of few coordinates."""
