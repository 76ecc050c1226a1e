import json

import pytest

import evolve
from evolve import InputError
from tests.support.workspaces import Agent, make_workspace, rows


def workspace(root, *examples):
    mutator = {"kind": "examples", "file": "examples.jsonl"}
    make_workspace(root, mutator=mutator, agent={"tools": ["track", "refund"]})
    lines = (json.dumps({"text": text, "tool": tool}) for text, tool in examples)
    (root / "examples.jsonl").write_text("\n".join(lines))
    return root


def test_a_helpful_example_joins_the_hints_and_is_not_offered_again(tmp_path):
    def audit(policy, seed):
        scores, hints = agent(policy, seed), policy.get("tool_descriptions", "track.hints") or []
        return scores | {
            "errors": scores["errors"] + 10 * (("Hm" in hints) - ("Where is it?" in hints))
        }

    agent = Agent()
    workspace(tmp_path, ("Where is it?", "track"), ("Hm", "track"))
    result = evolve.search(tmp_path, audit=audit)
    assert result.champion.data()["tool_descriptions"] == {"track": {"hints": ["Where is it?"]}}
    evolve.search(tmp_path, audit=audit)
    offered = [row["added"] for row in rows(tmp_path, "mutations", "proposed")]
    assert sorted(offered) == [["Hm"], ["Hm"], ["Where is it?"]]


@pytest.mark.parametrize(
    ("example", "said"),
    [
        (("Where?", "trak"), "Did you mean `track`"),
        (("parcel h1 went missing at the depot", "track"), "holdout/seeds.jsonl"),
    ],
)
def test_an_example_for_no_tool_or_from_a_seed_is_bad_input(tmp_path, example, said):
    with pytest.raises(InputError, match=f"examples.jsonl:1.*{said}"):
        evolve.search(workspace(tmp_path, example), audit=Agent())
