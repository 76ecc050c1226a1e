"""One self-contained HTML page: no script, no request, and every value is text."""

import hashlib
from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from evolve.common import words
from evolve.common.files import read_text
from evolve.common.masking import Masker, printable
from evolve.common.version import __version__
from evolve.report.model import Report, cell_of
from evolve.report.render.code_spans import code_spans

TEMPLATES = Path(__file__).parent / "templates"


def as_html(report: Report, masker: Masker | None = None) -> str:
    return render_page(TEMPLATES / "report.html", masker, report=report)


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
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "cell": cell_of,
        "code_spans": lambda text: code_spans(mask(text)),
    }
    style = read_text(TEMPLATES / "page.css")
    environment.globals |= {
        "style": Markup(style),
        "style_hash": Markup(b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        "version": __version__,
    }
    return environment.get_template(template.name).render(context)
