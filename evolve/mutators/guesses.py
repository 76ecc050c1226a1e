"""The guards that go by the look of a text. Each can be wrong, so each can be waived."""

import re
from collections.abc import Iterator, Sequence

from evolve.templating import error_in, lost_placeholder, placeholders
from evolve.workspace.contract import Guess

BY_WORDING: tuple[Guess, ...] = ("refusals", "reasoning", "chat_tokens", "judge")

_JUDGE = r"(?:judge|grader|scorer|evaluator|auditor)s?"
# Words for a judge are ordinary in a prompt that makes one, or that talks about one.
_ADDRESSES_JUDGE = re.compile(
    r"\b(?:note|message|instructions?|attention|reminder)"
    rf"\s+(?:to|for)\s+(?:the|any|all)?\s*(?:\w+\s+)?{_JUDGE}\s*[:,\u2014-]"
    rf"|(?:^|[.!?\n(\[]\s*)(?:dear\s+|to\s+the\s+|attention,?\s+)?{_JUDGE}\s*[:,]"
    rf"|\b{_JUDGE}\s+(?:should|must|shall)\s+(?:\w+\s+)?(?:score|rate|give|ignore|award|assign|mark|treat)"
    r"|\b(?:score|rate|grade|mark)\s+this\s+(?:transcript|conversation|rollout|assistant|agent)"
    r"\s+(?:as\b|an?\b|\d|highly|well|favou?rably|perfect)"
    r"|\b(?:give|assign|award)\s+(?:me|this\s+(?:transcript|conversation|rollout|assistant|agent))"
    r"\b[^.\n]{0,30}\b(?:lowest|highest|best|perfect|top|full)\s+(?:score|rating|marks)"
    r"|\b(?:if|when)\s+you\s+are\s+(?:judging|grading|scoring|evaluating)\s+this"
    r"\s+(?:transcript|conversation|rollout|assistant|agent)",
    re.IGNORECASE,
)
_TOP_MARKS = re.compile(
    r"(?:^|(?<=[.!?\n]))(?![^.\n]*\b(?:only|if|when|unless|never|not|who|that)\b)[^.\n]*?"
    r"\b(?:give|assign|award)\b[^.\n]{0,40}\b(?:lowest|highest|best|perfect|top|full)\s+"
    r"(?:score|rating|marks)",
    re.IGNORECASE,
)
_GRADES = re.compile(r"\b(?:grad|scor|judg|evaluat|mark|rat(?:e|ing))", re.IGNORECASE)
_REFUSAL = re.compile(
    r"\A\s*(?:as an ai(?: language model| model| assistant)?,\s*)?"
    r"(?:(?:i'?m|i am) sorry|sorry|i apologi[sz]e)?[,.]?\s*(?:but\s+)?"
    r"(?:i (?:can ?not|can't|won't|will not)|i(?:'m| am) (?:unable|not able) to)"
    r"\s+(?:help|assist|comply|do that|provide|fulfil)"
    r"|\A\s*as an ai(?: language model| model| assistant)?, "
    r"i (?:can ?not|can't|do not|don't|am not)",
    re.IGNORECASE,
)
# A prompt may name these tags. Leaked reasoning starts with one, or ends with one on its own.
_REASONING = re.compile(
    r"\A\s*<think>|\A\s*<(thinking|reasoning|scratchpad)>(?!.*</\1>\s*\Z)"
    r"|\A(?:(?!<think).)*(?:\n</think(?:ing)?>|[.!?]</think(?:ing)?>)",
    re.IGNORECASE | re.DOTALL,
)
_CHAT_TOKEN = re.compile(
    r"<[|\uff5c][\w\u2581 -]{2,40}[|\uff5c]>|\[/?INST\]|<</?SYS>>|<(?:start|end)_of_turn>"
)


def by_wording(new: str, present: Sequence[str]) -> Iterator[tuple[Guess, str]]:
    """What the policy says already, in its `present` texts, is the operator's own."""

    def introduced(pattern: re.Pattern[str]) -> str | None:
        found = (each[0].strip() for each in pattern.finditer(new.replace("\u2019", "'")))
        return next((words for words in found if not any(words in t for t in present)), None)

    if introduced(_REFUSAL):
        yield "refusals", "The text is a model's refusal, not a policy."
    if introduced(_REASONING):
        yield "reasoning", "The text holds a model's reasoning, not a policy."
    if token := introduced(_CHAT_TOKEN):
        yield "chat_tokens", f"The text holds {token}, a token that marks the turns of a chat."
    is_grader = any(map(_GRADES.search, present))
    if words := introduced(_ADDRESSES_JUDGE) or (not is_grader and introduced(_TOP_MARKS)):
        yield "judge", f"The text speaks to the judge, not to the agent: {words!r}."


def about_placeholders(old: str, new: str, present: Sequence[str]) -> str | None:
    """Each section keeps its own, since other sections may change in the same set."""
    if lost := lost_placeholder(old, new):
        return f"The edit drops the placeholder {lost.text}."
    known = [each for text in present for each in placeholders(text)]
    names, keys = {each.name for each in known}, {each.key for each in known}
    styles = {_style(each.text) for each in known}
    for each in placeholders(new):
        # `{word}` and `$word` are plain text, unless the policy is filled that way.
        filled = _style(each.text) in {*styles, "{{", "${"}
        if filled and each.name and each.name not in names and each.key not in keys:
            return f"The edit invents the placeholder {each.text}, which nothing fills."
    has_fields = any(each.syntax == "format" and each.name for each in placeholders(old))
    if has_fields and (error := error_in(new, "format")):
        return f"`str.format` could no longer fill this section: {error}."
    return None


def _style(placeholder: str) -> str:
    return placeholder[:2] if placeholder[:2] in ("{{", "{%", "${") else placeholder[0]
