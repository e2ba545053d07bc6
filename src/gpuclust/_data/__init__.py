"""Validating what users pass, and holding it in the form that algorithms read. `opening.py` is the way in."""
