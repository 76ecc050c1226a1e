"""The noise report as text."""

from typing import Any

from evolve.common.tables import table

COLUMNS = ("n", "mean", "within_sd", "between_sd", "seed_effect_sd")
LEGEND = """\
within_sd       between repeats of one case, under the same models and limits
between_sd      between the cases' mean scores
seed_effect_sd  between_sd, less the part that the noise of repeats explains
-               too few repeats or cases to tell"""


def describe_noise(report: dict[str, Any]) -> str:
    setups = report["setups"]
    lines = _summary(report)
    if len(setups) == 1:
        lines = [*_setup(setups[0]), *lines]
    elif setups:
        lines.append(f"\nThese logs mix {len(setups)} set-ups. The means above mix them too.")
        for number, setup in enumerate(setups, 1):
            lines += [f"\nSet-up {number}", *_setup(setup), *_summary(setup)]
    if report["dimensions"]:
        lines.append(f"\n{LEGEND}")
    notes = [f"Unreadable: {path}: {cause}" for path, cause in report["unreadable"].items()]
    if report["unfinished"]:
        notes.append(f"Unfinished runs, read as far as they got: {len(report['unfinished'])}.")
    if report["duplicates"]:
        notes.append(f"Copies of samples, counted once: {report['duplicates']:,}.")
    return "\n".join([*lines, *([""] if notes else []), *notes])


def _setup(setup: dict[str, Any]) -> list[str]:
    sampling = {
        f"{role}.{key}": value
        for role, settings in setup["sampling"].items()
        for key, value in settings.items()
    }
    groups = {"Models": setup["models"], "Sampling": sampling, "Limits": setup["limits"]}
    return [
        *([f"What is measured: {setup['epoch']}"] if "epoch" in setup else []),
        *(f"{title}: {_pairs(values)}" for title, values in groups.items() if values),
    ]


def _summary(part: dict[str, Any]) -> list[str]:
    left_out = f" Left out: {_pairs(part['left_out'])}." if part["left_out"] else ""
    lines = [f"Used {part['used']:,} of {part['samples']:,} samples.{left_out}"]
    if not part["dimensions"]:
        return lines
    rows = [("dimension", *COLUMNS)] + [
        (" ".join(name.split()), *(_figure(figures[column]) for column in COLUMNS))
        for name, figures in part["dimensions"].items()
    ]
    return [*lines, "", *table(rows, right=range(1, len(rows[0])))]


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items())


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.2g}" if 0 < abs(value) < 0.1 else f"{value:.2f}"
