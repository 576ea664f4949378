"""Decide when you trust neither your prior nor your likelihood."""
