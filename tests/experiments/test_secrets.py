"""Secrets are masked before any encoding, by name and by shape."""

import json
from urllib.parse import quote

import pytest

import evolve
from evolve.common.masking import Masker
from tests.support.workspaces import Agent, idea, make_workspace, proposing, tree


def everything_written(root, note):
    def audit(policy, seed):
        return {"scores": agent(policy, seed), "note": note}

    agent = Agent()
    make_workspace(root, budget={"rollouts": 120})
    evolve.search(root, audit=audit, propose=proposing(idea("good")), report=True)
    return b"".join(tree(root).values()).decode(errors="replace")


def test_secrets_are_masked_by_name_by_shape_and_in_any_spelling(tmp_path, monkeypatch):
    secrets = {
        "AZURE_OPENAI_KEY": "4f9c1aAAAA77e0",
        "OPENAI_API_KEY_2": "second-BBBB-9981",
        "DB_PASSWD": 'CCCC"pa/ss\\wörd',
    }
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    spelt = [json.dumps(secrets), repr(secrets), quote(secrets["DB_PASSWD"], safe="")]
    written = everything_written(tmp_path, " ".join([*spelt, "sk-proj-DDDD" + "x7" * 12]))
    assert not any(part in written for part in ("AAAA", "BBBB", "CCCC", "DDDD"))
    assert all(f"[{name}]" in written for name in (*secrets, "redacted"))


@pytest.mark.parametrize(
    "note",
    [
        json.dumps({"file": "keys:\nsk-proj-AAAA" + "x7" * 12}),
        json.dumps({"tool": json.dumps({"password": 'AAAA"pa\\ss'})}),
        "Cannot reach postgres://shop:AAAA@db/orders",
        "The login AAAA-9981 was refused.",
        "Tried lower-aaaa.",
    ],
)
def test_a_secret_is_masked_inside_other_text(monkeypatch, note):
    monkeypatch.setenv("DB_PASSWD", 'AAAA"pa\\ss')
    monkeypatch.setenv("DATABASE_URL", "postgres://shop:AAAA-9981@db/orders")
    monkeypatch.setenv("MYSQL_PWD", "lower-aaaa")
    assert "AAAA" not in Masker().with_shapes().text(note).upper()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SORT_KEY", "customer_name"),
        ("API_KEY_FILE", "keys/Service1.json"),
        ("SSH_KEY", "/keys/id_ed25519"),
        ("MAX_TOKEN_COUNT", "100000000"),
        ("PWD", "/projects/shop"),
        ("DATABASE_URL", "postgres://postgres:postgres@db/orders"),
    ],
)
def test_an_ordinary_value_stays_as_it_is(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert Masker().text(f"Use {value}.") == f"Use {value}."


def test_a_policy_may_show_what_a_key_looks_like(tmp_path):
    rule = "Never repeat a key such as sk-example-0000000000000000."
    root = make_workspace(tmp_path, budget={"rollouts": 120})
    evolve.search(root, audit=Agent(), propose=proposing(idea("good", rule)))
    assert rule in (root / "state/policies/prompt.yaml").read_text()
    assert rule in (root / "state/mutations.jsonl").read_text()
