"""What is said and written in a video."""
