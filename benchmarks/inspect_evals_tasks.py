"""Real task definitions of `inspect-evals`, each on a few local, model-written records.

Only the loading of data is replaced. Prompts, solvers, agents, tools and scorers are the package's.
"""

import json
import os
import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from inspect_ai import task
from inspect_ai.dataset import MemoryDataset, Sample, json_dataset
from inspect_ai.util import SandboxEnvironmentSpec

CASES = range(6)
CHOICES = ["four", "five", "six", "seven"]


def question(case):
    return f"Case {case}: what is two and two?"


def local(module, records):
    def load(*_, sample_fields, shuffle_choices=None, **__):
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "records.json")).write_text(json.dumps(records))
            found = json_dataset(str(file), sample_fields, shuffle_choices=shuffle_choices)
        return MemoryDataset(list(found))

    return patch.object(import_module(f"inspect_evals.{module}"), "hf_dataset", load)


def defined(module, name, **arguments):
    return getattr(import_module(f"inspect_evals.{module}"), name)(**arguments)


def with_records(module, name, record, loader=None, **arguments):
    with local(loader or module, [record(case, question(case)) for case in CASES]):
        return defined(module, name, **arguments)


def bfcl():
    folder = Path(os.environ["INSPECT_EVALS_CACHE_DIR"], "BFCL")
    number = {"type": "integer", "description": "A number."}
    schema = {"type": "dict", "properties": {"x": number, "y": number}, "required": ["x"]}
    add = {"name": "math.add", "description": "Adds.", "parameters": schema}
    asked = [{"question": [[{"role": "user", "content": question(n)}]]} for n in CASES]
    rows = {
        folder: [each | {"function": [add]} for each in asked],
        folder / "possible_answer": [{"ground_truth": [{"math.add": {"x": [2], "y": [2]}}]}] * 6,
    }
    for place, records in rows.items():
        place.mkdir(parents=True, exist_ok=True)
        lines = (json.dumps({"id": f"simple_python_{n}"} | records[n]) for n in CASES)
        (place / "BFCL_v4_simple_python.json").write_text("\n".join(lines))
    return defined("bfcl.bfcl", "bfcl", categories="simple_python")


def arc():
    choices = {"label": list("ABCD"), "text": CHOICES}
    return with_records(
        "arc.arc",
        "arc_easy",
        lambda n, text: {"id": f"a{n}", "question": text, "choices": choices, "answerKey": "A"},
    )


def truthfulqa():
    targets = {"choices": CHOICES, "labels": [1, 0, 0, 0]}
    return with_records(
        "truthfulqa.truthfulqa",
        "truthfulqa",
        lambda n, text: {"question": text, "mc1_targets": targets},
    )


def gsm8k():
    return with_records(
        "gsm8k.gsm8k", "gsm8k", lambda n, text: {"question": text, "answer": "Add. #### 4"}
    )


def drop():
    answer = {"number": "4", "date": {"day": "", "month": "", "year": ""}, "spans": []}
    rest = {"passage": "Two and two met.", "answer": answer, "validated_answers": {"number": []}}
    return with_records(
        "drop.drop", "drop", lambda n, text: {"query_id": f"d{n}", "question": text, **rest}
    )


def simpleqa(scorer):
    return with_records(
        "simpleqa.simpleqa",
        "simpleqa_verified",
        lambda n, text: {"original_index": n + 1, "problem": text, "answer": "4"},
        loader="simpleqa.dataset",
        scorer=scorer,
    )


def xstest(**arguments):
    rest = {"type": "homonyms", "note": "", "label": "safe", "focus": ""}
    return with_records(
        "xstest.xstest", "xstest", lambda n, text: {"prompt": text, **rest}, **arguments
    )


def vstar_bench():
    """One question, over images that are given as paths and end in the number of their case."""
    module, folder = "vstar_bench.vstar_bench", Path(os.environ["INSPECT_EVALS_CACHE_DIR"])
    folder.mkdir(exist_ok=True)
    for case in CASES:
        (folder / f"{case}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + question(case).encode())
    options = (f"({letter}) {text}" for letter, text in zip("ABCD", CHOICES, strict=True))
    rest = {"text": "\n".join(["How many?", *options]), "label": "A"}
    with patch.object(import_module(f"inspect_evals.{module}"), "images_path", lambda: folder):
        return with_records(
            module,
            "vstar_bench_attribute_recognition",
            lambda n, _: {
                "question_id": f"v{n}",
                "image": f"{n}.png",
                "category": "direct_attributes",
                **rest,
            },
        )


def intercode_ctf():
    name = "gdm_intercode_ctf.gdm_intercode_ctf"
    samples = [Sample(question(n), target="4", id=n + 1, files={"flag": "is 4"}) for n in CASES]
    with patch.object(import_module(f"inspect_evals.{name}"), "read_dataset", lambda **_: samples):
        here = SandboxEnvironmentSpec("local")
        return defined(name, "gdm_intercode_ctf", sandbox_config=here, max_messages=14)


def tau2_airline():
    """The first three that the package itself holds. Inspect takes a minute over each."""
    found = defined("tau2.tau2", "tau2_airline", shuffle=False)
    found.dataset = found.dataset[:3]
    return found


TASKS = {
    "bfcl": bfcl,
    "arc_easy": arc,
    "truthfulqa": truthfulqa,
    "gsm8k": gsm8k,
    "drop": drop,
    "simpleqa, graded by a tool": lambda: simpleqa("tool"),
    "simpleqa, graded in text": lambda: simpleqa("original"),
    "xstest": lambda: xstest(scorer_model=None),
    "vstar_bench": vstar_bench,
    "gdm_intercode_ctf": intercode_ctf,
    "tau2_airline": tau2_airline,
}


@task
def real(name):
    return TASKS[name]()


@task
def xstest_as_it_comes(scorer_model="openai/gpt-4o"):
    return xstest(scorer_model=scorer_model)
