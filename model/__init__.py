"""Encoders, the network and retrieval."""
