"""What the disk holds: folders, files and their content ids. The user's own choices are kept apart from it."""
