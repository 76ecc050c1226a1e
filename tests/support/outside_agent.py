"""A simulated outside agent for command audits. Its first argument picks a way to misbehave."""

import hashlib
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

mode = sys.argv[1] if sys.argv[1:] else "fine"
stem = os.environ.get("PROMPT_STEM", "EVOLVE_PROMPT")
assert os.environ[f"{stem}_STRICT"] == "1"
content = Path(os.environ[f"{stem}_OVERRIDE"]).read_bytes()
jobs = json.loads(Path(os.environ["EVOLVE_REQUEST"]).read_text(encoding="utf-8"))
with Path("calls.log").open("a") as calls:
    calls.writelines(f"{os.getpid()} {job['id']}\n" for job in jobs)

print('{"id": "noise on stdout", "scores": {"errors": 0}} é')
if mode == "hang":
    escaped = subprocess.Popen(
        [sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True
    )
    with Path("calls.log").open("a") as calls:
        calls.write(f"{escaped.pid} grandchild\n")
    time.sleep(600)
while mode == "flood":
    print("x" * 100_000)
if mode == "crash":
    sys.exit(f"boom with {os.environ.get('SERVICE_PASS')}")

prompt = json.loads(content)
with Path(os.environ["EVOLVE_OUTPUT"]).open("w", encoding="utf-8") as output:
    for job in jobs:
        noise = random.Random(job["id"]).gauss(0, 2) if mode == "noisy" else 0
        errors = 50 - 10 * sum(name.startswith("good") for name in prompt) + noise
        line = {
            "id": job["id"],
            "scores": {"errors": errors, "harm": 0, "chatter": 10},
            "loaded": {
                "prompt": hashlib.sha256(b"stale" if mode == "stale" else content).hexdigest()
            },
            "note": f"naïve {job['text']} {os.environ.get('SERVICE_PASS')}",
        }
        if mode == "priced":
            line["cost_usd"] = 0.25
        output.write(f"not json\n{json.dumps(line, ensure_ascii=False)}\n")
