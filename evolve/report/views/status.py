"""`evolve status`: the last search, and what is known of the policy that is live now."""

from dataclasses import replace

from evolve.common import words
from evolve.report import wording
from evolve.report.model import Fact, Notice, Report
from evolve.report.render.data import CAVEAT
from evolve.report.sections import live_policy, notices
from evolve.report.sections.verification import UNVERIFIED
from evolve.report.views.runs import NO_RUN, in_brief, report_of
from evolve.report.views.search import search_summary
from evolve.store.history import History, status_of


def status_report(history: History) -> Report:
    data, live, search = status_of(history), history.live_policy(), history.last_search()
    report = search_summary(history, search) if search else NO_RUN
    if report.verdict == UNVERIFIED:
        data["last_run"]["verdict"] = UNVERIFIED
        return replace(report, data=data)
    facts, found, step = list(report.facts), list(report.notices), report.next
    if search and search.waiting and data["last_run"]["waiting"]:
        text = words.one_line(wording.waiting(search.waiting), 400)
        found.append(Notice("waiting", "warn", f"It is waiting {text}"))
    if live.made:
        facts.append(Fact("live", "In use now", live_policy.origin(history, live)))
    # The warnings of the run that the live policy comes from still hold.
    if live.check and (source := history.runs[live.check.run]) is not search:
        earlier = (
            report_of(history, source)
            if source.is_compare_or_trim
            else search_summary(history, source)
        )
        told = {notice.text for notice in found}
        held = (n for n in earlier.notices if n.tone != "plain" and n.kind != CAVEAT)
        found += [notice for notice in held if notice.text not in told]
    if asked := history.runs.get(data["last_inquiry"]):
        name = asked.arms[0]
        facts.append(Fact(name, f"Last {name}", f"{asked.id}: {in_brief(history, asked)}"))
        searching = search and not search.ended
        if (
            asked is history.last_reported()
            and not searching
            and not (search and asked.is_read_only)
        ):
            step = report_of(history, asked).next
    found += notices.ledger_warnings(history)
    return replace(report, facts=facts, notices=found, next=step, data=data)
