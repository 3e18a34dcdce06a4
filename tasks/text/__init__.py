"""Vectors of queries and of lines."""
