"""Finds the rows that a library's files lack, and has workers compute them.

`due.py` says what each file lacks, and `queue.py` puts that in order. `indexer.py` turns it into the jobs of `jobs.py`,
which run where `executors.py` chooses. `watching.py` repeats this as the folders change.
"""
