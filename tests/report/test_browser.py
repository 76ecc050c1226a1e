import json
import shutil
from pathlib import Path

import pytest

from evolve import Mutation, compare, search, trim
from evolve.report.files import publish
from evolve.store.history import open_history
from tests.support.workspaces import Agent, command_workspace, make_workspace

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs `chromium` on PATH")


def markup(name):
    return f"\"'></svg><img src={name}.png onerror=alert(1)><script>{name}=1</script>{{{{7*7}}}}"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Opens a workspace's report, all unfolded. It must request nothing and break no policy."""

    def opened(root, **options):
        history = open_history(root)
        address = Path(publish(history, history.last_reported()).data["report"]).as_uri()
        page, requests, complaints = browser.new_page(**options), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert (requests, complaints) == ([address], [])
        return page

    return opened


def test_markup_stays_text_and_the_page_requests_nothing(tmp_path, visit):
    long = "W" * 300
    texts = {"hypothesis": markup("why") + long, "evidence": markup("proof")}
    queue = [Mutation(surface="prompt", section="good", value=markup("value") + long, **texts)]
    root = command_workspace(tmp_path, queue=queue, label=markup("label"))
    # The agent puts a seed's text in its note.
    seeds = [
        {"id": f"{markup('seed')}{n}", "text": f"<b>{n}</b><img src=note.png>"} for n in range(4)
    ]
    (root / "state/seeds/search/seeds.jsonl").write_text("\n".join(map(json.dumps, seeds)))
    assert search(root, approve=True).verdict == "confirmed"

    # With the security policy off, it is the escaping alone that is on trial.
    page = visit(root, bypass_csp=True, viewport={"width": 360, "height": 800})
    text = page.inner_text("body")
    for name in ("seed", "value", "why", "proof", "label"):
        assert markup(name) in text
    assert "<b>0</b><img src=note.png>" in text
    assert page.locator("img, script, [onerror], [src]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("kind", ["all", "unchanged", "halted", "sets", "reverted"])
def test_it_fits_a_phone_and_follows_the_colour_scheme(searched, visit, kind):
    page = visit(searched(kind), viewport={"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    step = page.locator(".next").bounding_box()
    assert step["y"] + step["height"] < 800
    papers = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        papers.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(papers) == 2


@pytest.mark.slow
def test_a_comparison_and_a_trim_keep_markup_as_text_and_fit_a_phone(tmp_path, visit):
    root, text = make_workspace(tmp_path, search=20, holdout=20), markup("rule") + "W" * 300
    (other := root / "<b>.yaml").write_text(json.dumps({"role": "Help.", "good": text}))
    compare(root, "live", other, audit=Agent())
    pages = [visit(root, bypass_csp=True, viewport={"width": 360, "height": 800})]
    other.replace(root / "state/policies/prompt.yaml")
    trim(root, audit=Agent(), tolerance=5)
    pages += [visit(root, bypass_csp=True, viewport={"width": 360, "height": 800})]
    for page in pages:
        assert markup("rule") in page.inner_text("body")
        assert page.locator("img, script, [onerror], [src]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
