"""What the user describes: variables, actions, the utility and the form of a rule."""
