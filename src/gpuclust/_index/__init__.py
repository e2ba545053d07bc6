"""Searches for neighbours and for nearest centres. `protocol.py` states what every neighbour index offers."""
