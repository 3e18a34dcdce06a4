"""What the disk holds: folders, files and their content ids.

`listing.py` lists the folders, `scanning.py` finds what has changed, and `database.py` stores the result as the rows of
`records.py`. The user's own choices are kept apart from it, in `preferences.py`.
"""
