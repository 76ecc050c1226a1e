"""One self-contained HTML page: no script, no request, and every value is text."""

import hashlib
from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from evolve.common.files import read_text
from evolve.common.masking import Masker, printable
from evolve.common.version import __version__
from evolve.report import words

TEMPLATES = Path(__file__).parent / "templates"


def render_page(template: Path, masker: Masker | None = None, **context: object) -> str:
    """Render a template that extends `base.html`. The browser applies no style but `page.css`."""
    mask = (masker or Masker()).with_shapes().text

    def as_text(value: object) -> object:
        plain = isinstance(value, str) and not isinstance(value, Markup)
        return printable(mask(str(value))) if plain else value

    environment = Environment(
        loader=FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": words.number,
        "signed": lambda value: words.number(value, signed=True),
        "thousands": lambda value: f"{value:,}",
        "counted": words.counted,
        "shortened": words.shortened,
        "usd": words.usd,
        "duration": words.duration,
    }
    style = read_text(TEMPLATES / "page.css")
    environment.globals |= {
        "style": Markup(style),
        "style_hash": Markup(b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        "version": __version__,
    }
    return environment.get_template(template.name).render(context)
