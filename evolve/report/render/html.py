"""One self-contained HTML page: no script, no request, and every value is text."""

import hashlib
from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from evolve.common.files import read_text
from evolve.common.masking import Masker, printable
from evolve.common.version import __version__
from evolve.report.model import Report, cell_of
from evolve.report.render.code_spans import code_spans

TEMPLATES = Path(__file__).parent / "templates"


def as_html(report: Report, masker: Masker | None = None) -> str:
    """The page's security policy lets the browser apply no style but `page.css`."""
    mask = (masker or Masker()).with_shapes().text

    def as_text(value: object) -> object:
        plain = isinstance(value, str) and not isinstance(value, Markup)
        return printable(mask(str(value))) if plain else value

    def breakable(text: str) -> Markup:
        """A long label may wrap after an underscore."""
        return Markup("_<wbr>").join(printable(mask(text)).split("_"))

    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "cell": cell_of,
        "breakable": breakable,
        "code_spans": lambda text: code_spans(mask(text)),
    }
    style = read_text(TEMPLATES / "page.css")
    return environment.get_template("report.html").render(
        report=report,
        style=Markup(style),
        style_hash=Markup(b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        version=__version__,
    )
