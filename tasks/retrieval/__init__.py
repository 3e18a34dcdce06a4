"""From stored rows to an Index, and from a query's text to its vectors."""
