"""An ordinary Inspect task. It knows nothing of evolve, and runs under `inspect eval` too."""

from inspect_ai import Task, task
from inspect_ai.dataset import csv_dataset
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import Tool, ToolDef

DESCRIPTIONS = {
    "lights": "Sends a command to the bridge.",
    "heating": "Changes a setpoint.",
    "music": "Controls the queue.",
    "shopping": "Adds an entry.",
}


def device(name: str) -> Tool:
    async def execute(request: str) -> str:
        return f"Handled by {name}."

    return ToolDef(execute, name, DESCRIPTIONS[name], {"request": "What the user wants."}).as_tool()


@task
def home_assistant() -> Task:
    return Task(
        dataset=csv_dataset("requests.csv"),
        solver=[
            system_message("Use one tool, then repeat its reply word for word."),
            use_tools([device(name) for name in DESCRIPTIONS]),
            generate(),
        ],
        scorer=includes(),
    )
