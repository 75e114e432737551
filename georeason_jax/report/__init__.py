"""Figures, HTML and terminal output, from plain results."""
