"""The index, the retriever and its calibration."""
