"""Finds the rows that a library's files lack, and has workers compute them."""
