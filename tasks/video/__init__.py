"""Videos to picture vectors."""
