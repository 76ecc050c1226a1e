import json

import pytest


@pytest.mark.slow
def test_the_search_keeps_something_straight_after_init_and_says_it_is_simulated(cli, tmp_path):
    cli("init", tmp_path, "--template", "command")
    # The template's noise is real. Here it is seeded by the job's number.
    agent = tmp_path / "simulated_agent.py"
    seeded = '    random.seed(job["id"].split("-")[-1])\n    prompt = '
    agent.write_text(agent.read_text().replace("    prompt = ", seeded))
    assert cli("-C", tmp_path, "run").returncode == 3

    contract = json.loads(cli("-C", tmp_path, "check", "--json").stdout)["contract"]
    done = cli("-C", tmp_path, "run", "--approve", contract)
    assert "Verdict: confirmed" in done.stdout
    assert "Simulated agent" in done.stdout.partition("Verdict")[2]
    champion = cli("-C", tmp_path, "export").stdout
    assert "exit status" in champion or "retry" in champion
    assert "--force" not in champion
