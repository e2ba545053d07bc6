"""Every algorithm on a card."""
