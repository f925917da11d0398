"""Keep the reference to what docs/api.md promises: all of it, and nothing else."""

import importlib
import inspect
import re
from functools import cached_property

from docutils import nodes
from sphinx import addnodes
from sphinx.util import logging

SECTION = re.compile(r"^(Parameters|Returns|Examples)\n-+$", re.MULTILINE)


def skip_private_member(app, kind, name, member, skip, options):
    """Of a class's members, show only the public methods. Its docstring lists the attributes."""
    if kind == "module":
        return None
    if not inspect.isroutine(member) or isinstance(member, cached_property):
        return True
    ours = (getattr(member, "__module__", None) or "").startswith("persuade")
    documented = name == "to_dict" or SECTION.search(inspect.getdoc(member) or "")
    return not (ours and documented and (name == "__call__" or not name.startswith("_")))


def describe_properties(app, kind, name, member, options, lines):
    """Give each attribute that is listed with no text the docstring of its property."""
    if kind != "class" or "Attributes" not in lines:
        return
    for index in reversed(range(lines.index("Attributes"), len(lines))):
        listed = re.match(r"(\w+) : ", lines[index])
        if listed and not "".join(lines[index + 1 : index + 2]).startswith(" "):
            attribute = inspect.getattr_static(member, listed[1], None)
            if isinstance(attribute, property | cached_property):
                text = inspect.getdoc(attribute) or ""
                lines[index + 1 : index + 1] = [f"    {line}" for line in text.splitlines()]


def hide_private_constructor(app, kind, name, member, options, signature, returns):
    """Show no arguments for a class that documents none, as for results, which users never make."""
    if kind == "class" and not re.search(r"^Parameters$", inspect.getdoc(member), re.MULTILINE):
        return "", None
    return None


def link_names(app, tree):
    """Link each name in the tables of docs/api.md to its docstring."""
    if app.env.docname != "docs/api":
        return
    for section in tree.next_node(nodes.section).findall(nodes.section, include_self=False):
        module = section[0].astext()
        for name in [
            name for row in section.findall(nodes.row) for name in row[0].findall(nodes.literal)
        ]:
            target = f"{module}.{name.astext()}"
            link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=target)
            name.replace_self(link)
            link += name


def check_names(app, environment):
    page = (app.srcdir / "docs/api.md").read_text(encoding="utf-8")
    modules = re.findall(r"^## `(.*)`$", page, flags=re.MULTILINE)
    paths = (path.rpartition(".") for path in environment.domains["py"].objects)
    shown = {
        getattr(importlib.import_module(module), name)
        for module, _, name in paths
        if module in modules
    }
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            if getattr(module, name) not in shown:
                message = "%s.%s is public, and is on no page of docs/reference"
                logging.getLogger(__name__).warning(message, module.__name__, name)


def setup(app):
    app.connect("autodoc-skip-member", skip_private_member)
    app.connect("autodoc-process-docstring", describe_properties, priority=400)  # before napoleon
    app.connect("autodoc-process-signature", hide_private_constructor)
    app.connect("doctree-read", link_names)
    app.connect("env-check-consistency", check_names)
