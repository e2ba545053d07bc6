"""Check every public class, method and function with numpydoc's validator. `make lint` runs this."""

import inspect
import sys

from numpydoc.validate import validate

import gpuclust

# The summary starts on the docstring's first line, and needs no longer description or list of related names after it.
WAIVED = {"GL01", "ES01", "SA01"}
WAIVED_FOR_METHODS = WAIVED | {"EX01"}  # their class has the example


def public_names():
    """Yield the dotted name of each public object, with the checks that are waived for it."""
    for module in gpuclust, gpuclust.backend, gpuclust.plot:
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.ismodule(value):
                continue
            yield f"{module.__name__}.{name}", WAIVED
            for member_name, member in inspect.getmembers(value) if inspect.isclass(value) else ():
                is_ours = str(getattr(getattr(member, "fget", member), "__module__", "")).startswith("gpuclust.")
                if is_ours and not member_name.startswith("_"):
                    yield f"{module.__name__}.{name}.{member_name}", WAIVED_FOR_METHODS


if __name__ == "__main__":
    problems = [
        f"{name}: {code} {message}"
        for name, waived in public_names()
        for code, message in validate(name)["errors"]
        if code not in waived
    ]
    print("\n".join(problems) or "All public docstrings are complete.")
    sys.exit(bool(problems))
