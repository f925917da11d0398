"""Keep the reference to what docs/api.md promises: every name there, and no other."""

import importlib
import inspect
import re

from sphinx.util import logging


def hide_private_constructor(app, kind, name, member, options, signature, returns):
    """Show no arguments for a class that documents none, as for results, which users never make."""
    if kind == "class" and not re.search(r"^Parameters$", inspect.getdoc(member), re.MULTILINE):
        return "", None
    return None


def check_names(app, environment):
    page = (app.srcdir / "docs/api.md").read_text(encoding="utf-8")
    modules = re.findall(r"^## `(.*)`$", page, flags=re.MULTILINE)
    objects = environment.domains["py"].objects
    shown = {
        getattr(importlib.import_module(module), name)
        for module, _, name in (path.rpartition(".") for path in objects)
        if module in modules and f"{module}.{name}" not in modules
    }
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            member = getattr(module, name)
            if member not in shown and not inspect.ismodule(member):
                message = "%s.%s is public, and is on no page of docs/reference"
                logging.getLogger(__name__).warning(message, module.__name__, name)


def setup(app):
    app.connect("autodoc-process-signature", hide_private_constructor)
    app.connect("env-check-consistency", check_names)
