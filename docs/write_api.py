"""Write docs/api.md from the docstrings: ``python -m docs.write_api``."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import rctorch

FIRST = ["estimators", "tuning", "kinetics"]
INTERNAL = ["series", "forcing"]
USERS_PART = {"transitions": ["PAPER_SETTINGS", "Comparison", "FitWarning", "TransitionModel"]}


def signature(function):
    bare = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    return re.sub(r"<function (\S+) at \w+>", r"\1", str(inspect.Signature(bare)))


def markdown(docstring):
    """Prose stays prose; NumPy-style sections keep their layout in a text block."""
    text = inspect.cleandoc(docstring or "").replace("``", "`")
    text = text.replace(".. code-block:: text\n\n", "")
    prose, *sections = re.split(r"\n\n(?=\w+\n-{4,}\n)", text, maxsplit=1)
    return "\n\n".join([prose, *(f"```text\n{section}\n```" for section in sections)])


def members(owner):
    """One line for each documented public method and property that the library defines."""
    own = [vars(base) for base in reversed(owner.__mro__) if base.__module__.startswith("rctorch")]
    for name, member in {name: item for names in own for name, item in names.items()}.items():
        if name.startswith("_") or re.fullmatch(r"set_\w+_request", name):
            continue
        is_property = isinstance(member, property | cached_property)
        if (is_property or inspect.isroutine(member)) and member.__doc__:
            call = "" if is_property else signature(getattr(owner, name))
            yield f"- `{name}{call}`: {' '.join(markdown(member.__doc__).split())}"


def entry(name, item):
    if inspect.isclass(item) and issubclass(item, Warning):
        return [f"### {name}", markdown(item.__doc__)]
    if inspect.isclass(item) or inspect.isfunction(item):
        listed = "\n".join(members(item)) if inspect.isclass(item) else ""
        return [f"### {name}", f"`{name}{signature(item)}`", markdown(item.__doc__), listed]
    if isinstance(item, dict):
        return [f"### {name}", "Keys: " + ", ".join(f"`{key!r}`" for key in item)]
    return [f"### {name}", f"`{item!r}`", markdown(item.equation.__doc__)]  # a simulator


def reference():
    parts = ["# API reference", "Written from the docstrings by `python -m docs.write_api`."]
    for name in FIRST + [name for name in rctorch._SUBPACKAGES if name not in FIRST + INTERNAL]:
        package = getattr(rctorch, name)
        parts += [f"## rctorch.{name}", markdown(package.__doc__)]
        for public in USERS_PART.get(name, package.__all__):
            parts += entry(public, getattr(package, public))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
