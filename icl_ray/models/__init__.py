"""Backbones, heads and the feature store."""
