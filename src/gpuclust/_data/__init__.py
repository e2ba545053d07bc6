"""From what users pass to what algorithms read."""
