"""Solutions as text, plots, HTML and saved files."""
