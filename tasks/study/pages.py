"""Fills the HTML templates of this folder. A page is one file that opens offline, and users' text stays text in it."""

from pathlib import Path
from typing import Any

import jinja2


def render_page(template: str, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template(template).render(content)
