"""Queries, ranking and hits."""
