"""A training run: its settings, its folder, its log and its optimisers."""
