"""Finds and ranks moments. Start at `retriever.py`; docs/ranking.md describes the method."""
