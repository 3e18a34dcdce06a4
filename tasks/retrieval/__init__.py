"""From stored rows to an Index, and from a query to a Question."""
