"""What every layer shares: the errors, the limits, text files, the clock and the operating system."""
