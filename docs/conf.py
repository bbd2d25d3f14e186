"""The manual as a site: ``sphinx-build -W docs build/site``. Building needs no network."""

import base64
import inspect
import json
import re
from pathlib import Path

from numpydoc.xref import DEFAULT_LINKS

import rctorch
from rctorch.systems import System

DOCS = Path(__file__).parent
GALLERY = DOCS / "notebooks"

project = "rctorch"
release = rctorch.__version__
extensions = [
    "myst_nb",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.mathjax",
    "sphinx-mathjax-offline",
]
html_theme = "furo"
html_title = f"rctorch {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["gallery.css"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]

myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 4
nb_execution_mode = "off"  # the release tests run the notebooks, which are stored with their output

default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
numpydoc_show_class_members = False
# Our own classes become links where they stand as a type.
numpydoc_xref_param_type = True
numpydoc_xref_ignore = "all"
numpydoc_xref_aliases = {word: word for word in DEFAULT_LINKS}  # those need the network
numpydoc_xref_aliases |= {
    name: f"~rctorch.{package}.{name}"
    for package in reversed(rctorch._SUBPACKAGES)
    for name in getattr(rctorch, package).__all__
    if name[0].isupper()
}
# Some file systems cannot tell kinetics.Drift from kinetics.drift.
autosummary_filename_map = {
    f"rctorch.kinetics.{name}": f"rctorch.kinetics.{name}-class" for name in ("Drift", "Passages")
}


def write_if_changed(path, content):
    """An untouched file is not built again."""
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)


def make_gallery(app):
    """Sphinx reads only docs/, so copy the notebooks here, and list each with its first plot."""
    GALLERY.mkdir(exist_ok=True)
    cards = ""
    for path in sorted(DOCS.parent.glob("notebooks/*.ipynb")):
        text = path.read_text(encoding="utf-8").replace("](../", "](../../")
        text = text.replace("](../../docs/", "](../")
        write_if_changed(GALLERY / path.name, text.encode())
        outputs = [out for cell in json.loads(text)["cells"] for out in cell.get("outputs", [])]
        plot = next(
            out["data"]["image/png"] for out in outputs if "image/png" in out.get("data", {})
        )
        write_if_changed(GALLERY / f"{path.stem}.png", base64.b64decode("".join(plot)))
        cards += f"- ![A plot from the notebook]({path.stem}.png) []({path.name})\n"
    page = (DOCS / "_templates" / "gallery.md").read_text(encoding="utf-8")
    write_if_changed(GALLERY / "index.md", page.replace("CARDS\n", cards).encode())


def relink(app, name, source):
    """Pages link to files as they lie in the repository. Some lie elsewhere in the site."""
    source[0] = re.sub(r"\]\((?:\.\./)+notebooks/", "](/notebooks/", source[0])
    source[0] = re.sub(r"\]\((?:\.\./)+CHANGELOG\.md", "](/changelog.md", source[0])


def skip_foreign_members(app, what, name, member, skip, options):
    """Show only the methods and properties that we wrote and described."""
    if what != "class":
        return None
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    is_ours = str(getattr(function, "__module__", "")).startswith("rctorch")
    is_described = inspect.isroutine(function) and function.__doc__
    return skip or not is_ours or not is_described or name.endswith("_extra_state")


def describe_system(app, what, name, item, options, lines):
    """A ready-made system is an instance, and its equation holds its description."""
    if isinstance(item, System):
        use = "Call it like any :class:`~rctorch.systems.System`. See :doc:`/systems`."
        lines[:] = [*inspect.getdoc(item.equation).splitlines(), "", use, ""]
    lines[:] = [line.replace("Eq. ", "Equation ") for line in lines]  # "." ends a summary


def setup(app):
    app.connect("builder-inited", make_gallery, priority=100)
    app.connect("source-read", relink)
    app.connect("autodoc-skip-member", skip_foreign_members)
    app.connect("autodoc-process-docstring", describe_system, priority=100)
