"""From files to batches: examples, their readers, tokens and lengths."""
