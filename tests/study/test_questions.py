"""What can be asked in a study, and scoring it again. The engines are scripted."""

import json
from pathlib import Path

import pytest

from tests.support.jev_server import choice, choosing
from tests.support.studies import notices, row, scripted, write_study

RANK = {"type": "score", "instructions": "How good?", "criteria": ["bad", "fair", "good"]}
INTENT = {"type": "choice", "instructions": "What?", "criteria": {"buy": "Buy.", "sell": "Sell."}}
URGENT = {"type": "noul", "instructions": "It is urgent."}


def test_rounding_costs_jev_nothing_and_a_strict_study_can_be_scored_again(
    study, cli, tmp_path, jev
):
    jev.script = choosing("supported", p=0.934)
    write_study(tmp_path)
    done = study("panel")
    assert '0.93,"contradicted":0.03' in Path(done.figures["ledger"]).read_text()
    assert (done.figures["engines"]["jev"]["correct"], done.figures["paired"]["difference"]) == (
        6,
        0,
    )

    write_study(tmp_path, panel={"tolerance": 1e-5})
    strict = study("panel").figures
    assert strict["engines"]["jev"]["unadmitted"] == 6
    (notice,) = notices(strict, "unadmitted")
    assert (notice["engine"], notice["commonest"]["n"]) == ("jev", 6)
    again = json.loads(
        cli("study", "score", strict["ledger"], "--tolerance", 0.01, "--json").stdout
    )
    assert (again["engines"]["jev"]["correct"], again["tolerance"]) == (6, 0.01)
    assert notices(again, "rescored") == [0.01]


def test_bare_choices_have_accuracy_and_no_calibration(score, cli, tmp_path, drawn):
    rows = [
        row(n, engine, probabilities=None, choice="contradicted" if n < wrong else "supported")
        for engine, wrong in (("llm", 1), ("jev", 3))
        for n in range(10)
    ]
    figures = score(rows)
    assert [each["accuracy"] for each in figures["engines"].values()] == [0.9, 0.7]
    assert figures["paired"]["difference"] == pytest.approx(-0.2) and figures["threshold"] is None
    for each in figures["engines"].values():
        assert (each["unadmitted"], each["brier"], each["ece"]) == (0, None, None)
    mixed = score(rows[:10] + [row(n, "jev") for n in range(10)], "--html", tmp_path / "r.html")
    assert mixed["engines"]["llm"]["correct"] == 9 and mixed["engines"]["jev"]["brier"] > 0


def test_a_state_takes_several_questions_in_one_call(study, cli, tmp_path, chat, jev):
    label = {"intent": "buy", "urgent": True}
    states = [{"id": n, "source": n, "state": f"Buy {n} now.", "label": label} for n in range(4)]
    right = {"intent": {"probabilities": {"buy": 0.9, "sell": 0.1}}, "urgent": {"noul": 0.9}}
    chat.script = lambda request: json.dumps(right)
    jev.script = lambda r: {
        "intent": choice("buy", INTENT),
        "urgent": {"type": "noul", "noul": 0.2},
    }
    write_study(tmp_path, states=states, panel={"questions": {"intent": INTENT, "urgent": URGENT}})
    figures = study("panel").figures
    assert (len(jev.requests), figures["study"]["status"]) == (4, "complete")
    found = {name: each["jev"]["correct"] for name, each in figures["by_question"].items()}
    assert found == {"intent": 4, "urgent": 0} and figures["engines"]["llm"]["correct"] == 8
    for command in (["export"], ["reproduce"], ["score", figures["ledger"], "--tolerance", 0]):
        done = cli("-C", tmp_path, "study", *command)
        assert done.returncode == 0, done.stderr
    assert "urgent" in done.stdout

    write_study(tmp_path, states=[states[0] | {"questions": {"intent": INTENT}}])
    assert "labels do not match" in cli("-C", tmp_path, "study", "check").stderr


def test_scores_rank_the_candidates_of_a_pool(study, tmp_path, chat, jev):
    def leaning(level):
        """Never the right level but for the worst, and yet in the right order."""
        return {"0": 0.8 - 0.1 * level, "1": 0.2, "2": 0.1 * level}

    def reversing(request):
        level = int(request.state[-1])
        level = 2 - level if request.state.startswith("a") else level
        answer = {"type": "score", "score": 0.2 + 0.2 * level, "probabilities": leaning(level)}
        legend = dict(zip("012", RANK["criteria"], strict=True))
        return {"verdict": answer | {"legend": legend, "confidence": 0.6}}

    states = [
        {"id": f"{pool}{n}", "source": pool, "pool": pool, "state": f"{pool}{n}", "label": n}
        for pool in "abc"
        for n in range(3)
    ]
    chat.script = lambda r: json.dumps(
        {"verdict": {"probabilities": leaning(int(json.loads(r.last)["state"][-1]))}}
    )
    jev.script = reversing
    write_study(tmp_path, states=states, panel={"question": RANK})
    figures = study("panel").figures
    assert figures["engines"]["llm"]["correct"] == 3
    assert figures["ranking"]["engines"] == {
        "llm": {"pools": 3, "best_picked": 3, "pairs": 9, "pairs_in_order": 9},
        "jev": {"pools": 3, "best_picked": 2, "pairs": 9, "pairs_in_order": 6},
    }
    assert figures["ranking"]["paired"]["difference"] == pytest.approx(-1 / 3)
    assert figures["facts"]["best_picked"]["value"]["difference"] == pytest.approx(-1 / 3)


@pytest.mark.parametrize(
    ("contradicted", "missing", "delivered", "fallbacks"),
    [(0.05, 0.1, 3, 0), (0.9, 0.1, 0, 0), (0.1, 0.9, 0, 0), (0.1, 0.4, 3, 3)],
)
def test_two_nouls_decide_delivery(
    study, tmp_path, chat, jev, contradicted, missing, delivered, fallbacks
):
    odds = {"contradicted": contradicted, "insufficient_evidence": missing}
    jev.script = lambda r: {name: {"type": "noul", "noul": odds[name]} for name in r.questions}
    chat.script = scripted
    write_study(tmp_path, runs={"verdict": "nouls", "runtime": {"repairs": 0}})
    routes = study("runs").figures["routes"]
    assert routes["jev-nouls"]["delivered"] == delivered
    assert routes["jev-nouls-first"]["fallbacks"] == fallbacks
    assert [list(request.questions) for request in jev.requests] == [list(odds)] * 6
