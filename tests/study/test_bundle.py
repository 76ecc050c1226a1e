import hashlib
import json
import shutil
from pathlib import Path

import pytest

from evolve.common.files import digest, visible_files
from tests.support.jev_server import choosing
from tests.support.studies import write_study

SAMPLE = Path(__file__).parents[1] / "fixtures" / "study-bundle-v1"


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "bundle")


def test_an_export_is_redacted_and_reproduces_with_the_servers_gone(
    cli, study, tmp_path, chat, jev
):
    private = ["ann@example.com", "/home/ann", "sk-" + "a" * 24, "loopback-test-key"]
    states = [
        {"id": n, "source": f"u{n % 2}@example.com", "state": text, "label": "supported"}
        for n, text in enumerate(private)
    ]
    jev.script = choosing("contradicted")
    write_study(tmp_path, states=states, tasks=2)
    originals = {f"{kind}-1": study(kind).figures for kind in ("panel", "runs")}
    chat.close()
    jev.close()
    assert "loopback-test-key" not in (tmp_path / "state/studies/panel-1.jsonl").read_text("utf-8")

    made = json.loads(cli("-C", tmp_path, "study", "export", "out", "--json").stdout)
    source = (tmp_path / "state/studies/panel-1.jsonl").read_bytes()
    assert made["source"]["panel-1.jsonl"] == hashlib.sha256(source).hexdigest()
    assert made["public"]["panel-1/ledger.jsonl"] != made["source"]["panel-1.jsonl"]
    everything = "".join(path.read_text("utf-8") for path in visible_files(tmp_path / "out"))
    assert not [text for text in [*private, "u0@", str(tmp_path)] if text in everything]
    assert '"repairs":2' in everything
    assert cli("-C", tmp_path, "study", "export", "out").returncode == 2

    shutil.rmtree(tmp_path / "state")
    found = json.loads(cli("study", "reproduce", tmp_path / "out", "--json").stdout)
    assert found["seal"] == made["seal"]
    for name, figures in originals.items():
        assert found["studies"][name].items() <= figures.items()


def test_a_first_format_bundle_reproduces_without_a_model_client_or_matplotlib(spawn):
    done = spawn("study", "reproduce", SAMPLE, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0
    assert json.loads((SAMPLE / "manifest.json").read_bytes())["seal"] in done.stdout
    assert "evolve.study.bundle" in done.stderr
    heavy = ("inspect_ai", "typesafe_sdk", "httpx", "matplotlib")
    assert not [name for name in heavy if name in done.stderr]


def test_any_altered_file_is_named(cli, bundle):
    files = visible_files(bundle)
    assert len(files) == 7
    for path in files:
        before = path.read_bytes()
        path.write_bytes(before.replace(b"1.", b"2.", 1))
        done = cli("study", "reproduce", bundle)
        assert (done.returncode, done.stdout) == (1, "")
        assert f"reproduce: {path.relative_to(bundle)} was altered." in done.stderr
        path.write_bytes(before)


def test_missing_and_added_files_are_named(cli, bundle):
    (bundle / "runs-1/report.html").rename(bundle / "other.html")
    (bundle / ".DS_Store").touch()
    said = cli("study", "reproduce", bundle).stderr
    assert "runs-1/report.html is missing; other.html was added." in said


def test_figures_must_follow_from_the_ledger_even_if_the_hashes_match(cli, bundle):
    path = bundle / "panel-1/figures.json"
    figures = json.loads(path.read_bytes())
    figures["engines"]["jev"]["brier"] /= 2
    path.write_text(json.dumps(figures), encoding="utf-8")
    manifest = json.loads((bundle / "manifest.json").read_bytes())
    manifest["public"]["panel-1/figures.json"] = hashlib.sha256(path.read_bytes()).hexdigest()
    del manifest["seal"]
    manifest["seal"] = digest(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest), encoding="utf-8")
    done = cli("study", "reproduce", bundle)
    assert done.returncode == 1
    assert "`engines.jev.brier`" in done.stderr


@pytest.mark.parametrize(
    ("command", "file", "argument"),
    [("reproduce", "manifest.json", ""), ("score", "panel-1/ledger.jsonl", "panel-1/ledger.jsonl")],
)
def test_a_newer_format_is_refused(cli, bundle, command, file, argument):
    content = (bundle / file).read_bytes().replace(b'"format": 1', b'"format":1')
    (bundle / file).write_bytes(content.replace(b'"format":1', b'"format":2'))
    assert "newer than this evolve" in cli("study", command, bundle / argument).stderr
