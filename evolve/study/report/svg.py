"""Matplotlib figures as inline SVG that follows the page's colours, font and width."""

import warnings
from collections.abc import Callable
from io import StringIO
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.text import Text

from evolve.common.masking import printable

# Draw in these colours alone. Each becomes a class, which page.css sets for light and for dark.
INK, MUTED, RULE = "#1c2127", "#5c6672", "#dfe3e8"
BLUE, AMBER, PURPLE, GOOD = "#2160c4", "#a86400", "#7c4dbe", "#17753f"
_CLASSES = {
    INK: "ink",
    MUTED: "muted",
    RULE: "rule",
    BLUE: "blue",
    AMBER: "amber",
    PURPLE: "purple",
    GOOD: "good",
}
# In CSS pixels. Text in a wide figure would be too small on a phone, so each is drawn twice.
WIDTHS = {"wide": 840, "narrow": 350}
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 12,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "legend.frameon": False,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
}

Draw = Callable[[Figure, bool], None]


def inline_figure(draw: Draw, description: str, height: int = 300) -> Markup:
    """`draw(figure, narrow)` fills an empty figure. `description` is for screen readers."""
    return Markup("").join(_drawn(draw, description, size, height) for size in WIDTHS)


def _drawn(draw: Draw, description: str, size: str, height: int) -> Markup:
    out, salt = StringIO(), {"svg.hashsalt": f"{description} {size}"}
    with style.context(["default", _STYLE, salt]), warnings.catch_warnings():
        # The browser sets the text, in fonts that have the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(WIDTHS[size] / 72, height / 72), dpi=72, layout="constrained")
        draw(figure, size == "narrow")
        for text in figure.findobj(Text):
            text.set_text(printable(text.get_text()))
        figure.savefig(out, format="svg", transparent=True)
    root = ElementTree.fromstring(out.getvalue())
    for element in list(root.iter()):
        _restyle(element)
    box = root.attrib["viewBox"]
    root.attrib = {"viewBox": box, "class": f"plot {size}", "role": "img"}
    root.set("aria-label", printable(description))
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _restyle(element: ElementTree.Element) -> None:
    """The page's security policy forbids `style`, so it becomes classes and attributes."""
    element.tag = element.tag.rpartition("}")[2]
    element[:] = [child for child in element if not child.tag.endswith(("}metadata", "}style"))]
    element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
    if element.tag == "g":
        element.attrib.pop("id", None)
    classes = []
    for declaration in element.attrib.pop("style", "").split(";"):
        name, _, value = (part.strip() for part in declaration.partition(":"))
        if value in _CLASSES:
            classes.append(f"{name}-{_CLASSES[value]}")
        elif value and name not in ("font-family", "white-space"):
            element.set(name, value)
    if classes:
        element.set("class", " ".join(classes))
