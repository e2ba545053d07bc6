"""Translates PTX into C. Importing a family of instructions enters it in `instruction.TRANSLATORS`."""

from standin.ptx import collectives, comparisons, control, conversions, floats, integers, moves

__all__ = ["collectives", "comparisons", "control", "conversions", "floats", "integers", "moves"]
