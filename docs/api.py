"""Print the API reference, as Markdown, from the docstrings."""

import inspect

import gpuclust


def sections(name, thing, level=2):
    if inspect.ismodule(thing):
        for member in sorted(thing.__all__):
            yield from sections(f"{name}.{member}", getattr(thing, member))
        return
    yield f"{'#' * level} {name}\n\n```text\n{call_of(name, thing)}{inspect.getdoc(thing)}\n```\n"
    if inspect.isclass(thing):
        for member, value in inspect.getmembers(thing):
            code = value.fget if isinstance(value, property) else value
            is_ours = inspect.isfunction(code) and code.__module__.startswith("gpuclust")
            if is_ours and not member.startswith("_"):
                yield from sections(f"{thing.__name__}.{member}", value, level + 1)


def call_of(name, thing):
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}\n\n"


if __name__ == "__main__":
    print("# API reference\n", *sections("gpuclust", gpuclust), sep="\n")
