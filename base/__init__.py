"""What every layer shares: the errors, the limits, text files and the clock."""
