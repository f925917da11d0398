"""Run the tutorials, and save each figure that they draw beside its page.

Usage: python examples/tutorial_figures.py
"""

import contextlib
import doctest
import tempfile
from pathlib import Path

TUTORIALS = Path(__file__).resolve().parents[1] / "docs" / "tutorials"


def figures(page):
    """Yield the figure of each example that assigns to ``ax``."""
    names = {}
    for example in doctest.DocTestParser().get_examples(page.read_text(encoding="utf-8")):
        exec(example.source, names)
        if "ax" in names:
            yield names.pop("ax").figure


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in sorted(TUTORIALS.glob("*.md")):
            for number, figure in enumerate(figures(page), 1):
                path = TUTORIALS / f"{page.stem}-{number}.png"
                figure.savefig(path, dpi=110, metadata={"Software": None})
