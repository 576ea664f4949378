"""The max. A solver sees an objective and a space, and never a distribution."""
