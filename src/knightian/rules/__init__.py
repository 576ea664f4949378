"""Decision rules: from what is observed to an action."""
