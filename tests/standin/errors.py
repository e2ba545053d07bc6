"""The errors that the stand-in raises."""


class Unsupported(Exception):
    """The stand-in lacks a PTX instruction or a CUDA call that a card has."""


class Fault(Exception):
    """The code under test did something that would fail or hang on a card."""
