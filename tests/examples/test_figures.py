import re
from pathlib import Path

from examples import figures

DOCS = Path(__file__).resolve().parents[2] / "docs"


def test_the_script_draws_every_image_of_the_manual():
    shown = set(re.findall(r"\(images/(\w+)\.png\)", (DOCS / "figures.md").read_text("utf-8")))
    assert shown | {"optimum"} == dict(figures.figures()).keys()  # the README shows that one
    assert all((DOCS / "images" / f"{name}.png").is_file() for name in shown)
