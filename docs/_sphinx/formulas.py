"""Turn formulas into MathML during the build, so that a reader needs no script and no network."""

import re

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.util import logging


def mathml(node, display):
    markup = convert(node.astext().replace("{aligned}", "{align*}"), display=display)
    # The converter passes an unknown command through as text, and an unknown environment's & too.
    for command in re.findall(r"\\[A-Za-z]+|&(?=<)", markup):
        logging.getLogger(__name__).warning("cannot draw %s in a formula", command, location=node)
    # It also sets "log x" as "logx".
    return re.sub(r"<mi>(log|ln|exp)</mi>", r'<mo lspace="0.1em" rspace="0.15em">\1</mo>', markup)


def inline(translator, node):
    translator.body.append(mathml(node, "inline"))
    raise nodes.SkipNode


def block(translator, node):
    translator.body.append(f'<div class="math">{mathml(node, "block")}</div>')
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (inline, None), (block, None))
