"""The stages as a graph, and what takes a config through it."""
