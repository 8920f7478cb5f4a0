"""Scores, their intervals and their baselines."""
