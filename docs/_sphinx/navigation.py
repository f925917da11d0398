"""Make the sidebar from the front page, which then stays plain Markdown.

Each section of that page becomes a group of the pages that it links to. A link to the folder of
notebooks stands for all of them. Sphinx warns of a page that is in no group.
"""

import re

NOTEBOOKS = "../notebooks"


def add_groups(app, name, source):
    if name != app.config.root_doc:
        return
    notebooks = "".join(
        f"\n- []({NOTEBOOKS}/{path.name})" for path in sorted(app.srcdir.glob("notebooks/*.ipynb"))
    )
    page = re.sub(rf"^.*\]\({re.escape(NOTEBOOKS)}\).*$", notebooks, source[0], flags=re.MULTILINE)
    _, *parts = re.split(r"^## (.*)$", page, flags=re.MULTILINE)
    for caption, text in zip(parts[::2], parts[1::2], strict=True):
        entries = "\n".join(re.findall(r"\]\(([\w./-]+)\.(?:md|rst|ipynb)\)", text))
        page += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"
    source[0] = page


def setup(app):
    app.connect("source-read", add_groups)
