"""Datasets, the task stream and transforms."""
