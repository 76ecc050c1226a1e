import json

import numpy as np
import pytest
from scipy.stats import mannwhitneyu
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, brier_score_loss, mean_absolute_error, roc_auc_score

from tests.support.studies import row, write_lines


@pytest.mark.parametrize("kind", ["choice", "noul", "score"])
def test_the_figures_agree_with_scikit_learn_and_scipy(score, kind):
    rng, width = np.random.default_rng(1), 2 if kind == "noul" else 3
    # Twentieths give ties, and confidences that sit on the edges of bins.
    chances = np.array([rng.multinomial(20, p) / 20 for p in rng.dirichlet([0.7] * width, 300)])
    chances = chances[(chances == chances.max(1, keepdims=True)).sum(1) == 1]
    labels = np.array([rng.choice(width, p=0.8 * p + 0.2 / width) for p in chances])
    seconds = rng.exponential(size=len(labels))
    shapes = {
        "choice": lambda y, p: {
            "label": "abc"[y],
            "probabilities": dict(zip("abc", p, strict=True)),
        },
        "noul": lambda y, p: {"label": bool(y), "probability": p[1]},
        "score": lambda y, p: {"label": y, "probabilities": p},
    }
    rows = [
        {"state": n, "source": n % 9, "engine": "e", "seconds": seconds[n]} | shapes[kind](y, p)
        for n, (y, p) in enumerate(zip(labels.tolist(), chances.tolist(), strict=True))
    ]
    figures = score(rows)
    found, right, confidence = figures["engines"]["e"], chances.argmax(1) == labels, chances.max(1)
    assert found["n"] == len(labels)
    assert found["correct"] == accuracy_score(labels, chances.argmax(1), normalize=False)
    assert found["brier"] == pytest.approx(brier_score_loss(labels, chances, scale_by_half=False))
    assert found["error_auroc"] == pytest.approx(roc_auc_score(~right, -confidence))
    ranked = mannwhitneyu(confidence[right], confidence[~right]).statistic
    assert found["error_auroc"] == pytest.approx(ranked / right.sum() / (~right).sum())
    assert found["median_seconds"] == pytest.approx(np.median(seconds))
    accuracy, stated = calibration_curve(right, confidence, n_bins=10, strategy="uniform")
    counts = np.unique(np.ceil(np.round(confidence * 10, 6)), return_counts=True)[1]
    assert found["ece"] == pytest.approx(np.average(abs(accuracy - stated), weights=counts))
    details = figures["details"]["e"]
    assert [each["accuracy"] for each in details["reliability"]] == pytest.approx(accuracy)
    for point in details["risk_coverage"]:
        taken = confidence >= point["threshold"]
        assert point["coverage"] == pytest.approx(taken.mean())
        assert point["risk"] == pytest.approx(1 - right[taken].mean())
    off = mean_absolute_error(labels, chances @ np.arange(width)) if kind == "score" else None
    assert found["mean_levels_off"] == pytest.approx(off)
    assert figures["paired"] is None


@pytest.mark.parametrize(
    "answer",
    [
        {"probabilities": None},
        {"probabilities": {}},
        {"probabilities": "supported"},
        {"probabilities": {"supported": 0.9, "contradicted": 0.3, "insufficient_evidence": 0.1}},
        {"probabilities": {"supported": 1.2, "contradicted": -0.2, "insufficient_evidence": 0}},
        {
            "probabilities": {
                "supported": float("nan"),
                "contradicted": 0,
                "insufficient_evidence": 0,
            }
        },
        {"probabilities": {"supported": "1", "contradicted": 0, "insufficient_evidence": 0}},
        {"probabilities": {"supported": 0.9, "contradicted": 0.1}},
        {"probabilities": {"yes": 0.9, "no": 0.1}},
        {"choice": "contradicted"},
        {"error": "timed out"},
    ],
)
def test_an_unadmitted_answer_counts_as_not_correct(score, answer):
    figures = score([row(1, "jev") | answer, row(1, "llm"), row(2, "llm"), row(2, "jev")])
    found = figures["engines"]["jev"]
    assert (found["n"], found["correct"], found["unadmitted"]) == (2, 1, 1)
    assert found["brier"] == pytest.approx(0.1**2 + 2 * 0.05**2)
    assert (figures["paired"]["n"], figures["paired"]["difference"]) == (2, -0.5)
    assert figures["details"]["jev"]["risk_coverage"][-1]["coverage"] == 0.5


def test_what_cannot_be_measured_is_null(score):
    engines = score([row(1, "llm"), row(1, "jev", probabilities=None, seconds=None)])["engines"]
    assert engines["llm"]["error_auroc"] is None
    assert [engines["jev"][key] for key in ("brier", "ece", "median_seconds")] == [None] * 3


def test_options_set_the_terms(score):
    rounded = {"supported": 0.34, "contradicted": 0.33, "insufficient_evidence": 0.32}
    rows = [row(n, e, probabilities=rounded) for n in range(40) for e in ("big", "small", "tiny")]
    assert score(rows)["engines"]["big"]["unadmitted"] == 0
    assert score(rows, "--tolerance", 1e-5)["engines"]["big"]["unadmitted"] == 40
    paired = score(rows, "--tolerance", 0.02)["paired"]
    assert (paired["baseline"], paired["candidate"], paired["verdict"]) == (
        "big",
        "small",
        "inconclusive",
    )
    paired = score(rows, "--margin", -0.2, "--baseline", "tiny")["paired"]
    assert (paired["baseline"], paired["candidate"], paired["verdict"]) == (
        "tiny",
        "big",
        "non-inferior",
    )


def test_the_threshold_is_frozen_on_the_selection_split(score):
    def rows(test_said):
        answers = [
            ("selection", "supported", 0.95),
            ("selection", "supported", 0.8),
            ("selection", "contradicted", 0.6),
            ("test", test_said, 0.9),
            ("test", "contradicted", 0.7),
        ]
        for n, (split, said, p) in enumerate(answers):
            yield from (row(n, "llm", split=split), row(n, "jev", said, p, split=split))

    good, bad = (score(rows(said))["threshold"] for said in ("supported", "contradicted"))
    assert good["value"] == bad["value"] == 0.8
    assert (good["n"], good["kept"], good["correct"], bad["correct"]) == (2, 1, 2, 1)


def test_a_file_as_a_user_saves_it_needs_no_workspace(spawn, tmp_path):
    rows = [row({"request": "é"}, "jev", source=7, mine=1), row({"request": "é"}, "llm", source=7)]
    text = "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in [*rows, row(2, "llm")])
    (tmp_path / "my answers.jsonl").write_bytes(text.encode("utf-8-sig"))
    done = spawn("study", "score", "my answers.jsonl", "--json", cwd=tmp_path)
    paired = json.loads(done.stdout)["paired"]
    assert (paired["baseline"], paired["n"], paired["unpaired"]) == ("llm", 1, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["my answers.jsonl"]


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        ([], [], "holds no answers"),
        ([[1]], [], "a.jsonl:1: expected a mapping"),
        ([{"state": 1, "engine": "e", "label": "a"}], [], "a.jsonl:1: source: this key is missing"),
        ([row(1, "e"), row(1, "e")], [], "a.jsonl:2: state: `e` has already answered"),
        ([row(1, "a"), row(1, "b", label="contradicted")], [], "a.jsonl:2: label"),
        ([row(1, "e"), row(2, "e", label="suported")], [], "Did you mean `supported`"),
        ([row(1, "e", seconds=-1)], [], "a.jsonl:1: seconds"),
        ([row(1, "e")], ["--margin", -5], "-0.05 is 5 points"),
        ([row(1, "llm")], ["--baseline", "lm"], "Did you mean `llm`"),
    ],
)
def test_bad_input_is_named(cli, tmp_path, rows, options, said):
    done = cli("study", "score", write_lines(tmp_path / "a.jsonl", rows), *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr


def test_the_report_has_both_curves_and_keeps_text_as_text(cli, tmp_path, drawn):
    name = "<script>x</script>\x1b[2J$_"
    rows = [row(n, engine, p=0.5 + n / 10) for n in range(4) for engine in ("llm", name)]
    page = tmp_path / "report.html"
    done = cli("study", "score", write_lines(tmp_path / "a.jsonl", rows), "--html", page)
    html = page.read_text(encoding="utf-8")
    assert html.count('class="plot wide"') == 2
    assert "<script" not in html
    assert "\x1b" not in html + done.stdout
