"""Which column is the input, and which the expected answer."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from evolve.common.errors import InputError
from evolve.common.schema import suggest

CHATS = ("messages", "conversations", "conversation")
INPUTS = (
    *CHATS,
    *("input", "inputs", "question", "query", "prompt", "text", "request", "message", "user"),
    *("instruction", "problem", "sentence", "utterance", "user_input", "user_message", "q"),
)
# What a model once said, which need not be right.
RECORDED = ("output", "outputs", "completion", "response")
_VOUCHED = ("expected", "correct", "corrected", "true", "right", "gold", "golden", "human", "ideal")
_OUTPUTS = ("answer", "output", "response", "label", "labels", "intent", "category", "class")
# A name in an earlier row wins. Two names of one row are ambiguous.
ANSWERS = (
    (
        *("expected", "ideal", "target", "reference", "gold", "ground_truth", "groundtruth"),
        "correction",
        *(f"{whose}_{what}" for whose in _VOUCHED for what in _OUTPUTS),
    ),
    ("answer", "answers", "label", "labels", "intent", "intents", "solution", "a", *RECORDED),
    ("category", "categories", "class", "sentiment"),
)
LABELS = ("label", "labels", "intent", "intents", *ANSWERS[2])
# A list in one of these holds labels that are all needed, or answers of which any is right.
SETS = ("labels", "intents", "categories", "topics", "tags", "classes")
ALTERNATIVES = ("ideal", "answers", "aliases", "references", "target", "expected", "a", "answer")
_BOOKKEEPING = ("id", "index", "idx", "tags", "metadata", "assert", "unnamed_0", "must_pass")
_ASSERTIONS = re.compile(r"__expected\d*|assert")


@dataclass(frozen=True)
class Columns:
    """The chosen columns. With no `input`, the prompt's `variables` are the whole of a case.

    If the answer `is_a_set`, it lists labels that are all needed.
    """

    input: str | None = None
    expected: str | None = None
    variables: tuple[str, ...] = ()
    is_a_set: bool = False


@dataclass(frozen=True)
class Remedies:
    """What to tell the user if a column is ambiguous, which depends on the command."""

    input: str = "Name it with `--input COLUMN`."
    expected: str = "Name it with `--expected COLUMN`."


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """`Expected Output`, `expected-output` and `expectedOutput` are one name."""
    return re.sub(r"[\W]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())).casefold()


def vouched_column(found: Sequence[str]) -> str | None:
    """The one whose name says that it has the right answer, such as `correct_label`."""
    return next((name for name in found if column_key(name) in ANSWERS[0]), None)


def holds_assertions(column: str) -> bool:
    """As promptfoo writes them."""
    return bool(_ASSERTIONS.fullmatch(column_key(column)))


def is_bookkeeping(column: str) -> bool:
    return column_key(column) in _BOOKKEEPING or column.startswith("__")


def named(name: str, found: Sequence[str], where: str, flag: str) -> str:
    if name in found:
        return name
    if same := [column for column in found if column_key(column) == column_key(name)]:
        return same[0]
    raise InputError(where, f"there is no column `{name}`", suggest(name, found), flag)


def _also_could_be(column: str, answer: str) -> bool:
    """Beside `B`, `A` is an option. Beside a label, a reference or a target may be anything."""
    own, other = column_key(column), column_key(answer)
    is_vague = other in ("reference", "target") and own in ("label", "intent")
    return is_vague or (other, own) == ("a", "b")


def choose_columns(
    found: Sequence[str],
    where: str,
    given: Columns,
    remedies: Remedies,
    *,
    needs_answer: bool,
) -> Columns:
    """Infer the columns that `given` leaves open. Its `variables` may name no column."""

    def doubt(role: str, rivals: Collection[str], remedy: str) -> InputError:
        listed = ", ".join(f"`{column}`" for column in found)
        could = " or ".join(f"`{column}`" for column in rivals)
        cause = f"{role} could be {could}" if len(rivals) > 1 else f"no column is clearly {role}"
        return InputError(where, f"{cause}. The columns are {listed}", remedy)

    text, answer = given.input, given.expected
    wanted = {column_key(name) for name in given.variables}
    graded = any(map(holds_assertions, found))
    for names in () if answer or graded else ANSWERS:
        rivals = [c for c in found if column_key(c) in names and c != text]
        rivals += [c for c in found if any(_also_could_be(c, rival) for rival in rivals)]
        rivals = [c for c in rivals if column_key(c) not in wanted] or rivals
        if len(rivals) > 1 and needs_answer:
            raise doubt("the expected answer", rivals, remedies.expected)
        if rivals:
            answer = rivals[0] if len(rivals) == 1 else None
            break
    # The answer never fills the prompt: `{label}` there shows the form of a reply.
    free = [c for c in found if c != answer and not is_bookkeeping(c)]
    variables = [c for c in free if column_key(c) in wanted]
    unused = [c for c in free if c not in variables]
    if not text:
        likely = [c for c in free if column_key(c) in INPUTS]
        chats = [c for c in likely if column_key(c) in CHATS]
        rivals = chats or [c for c in likely if c in unused] or likely
        if len(rivals) == 1:
            text = rivals[0]
        elif not rivals and len(unused) == 1 and (answer or graded or not needs_answer):
            text = unused[0]
        elif not variables or any(c in unused for c in rivals):
            raise doubt("the input", rivals, remedies.input)
        elif len(variables) == 1:
            text = variables[0]
    if needs_answer and not answer and not graded and column_key(text or "") not in CHATS:
        rest = [c for c in unused if c != text]
        if len(rest) != 1:
            raise doubt("the expected answer", (), remedies.expected)
        answer = rest[0]
    if text and text == answer:
        raise InputError(where, f"`{text}` cannot be both input and answer", remedies.expected)
    return Columns(text, answer, tuple(c for c in variables if c != text), given.is_a_set)
