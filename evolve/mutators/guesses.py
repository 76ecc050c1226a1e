"""Heuristic guards, which match patterns in a text. Each can be wrong, so each can be waived."""

import re
from collections.abc import Iterator, Sequence

from evolve.prompts.templating import (
    error_in,
    is_strict_template,
    looked_up,
    lost_placeholder,
    placeholders,
    variables,
)
from evolve.workspace.contract import Guess

BY_WORDING: tuple[Guess, ...] = ("refusals", "reasoning", "chat_tokens", "judge")

_JUDGE = r"(?:judge|grader|scorer|evaluator|auditor)s?"
# Words for a judge are ordinary in a prompt that makes one, or that talks about one.
_NOTE_TO_JUDGE = re.compile(
    r"\b(?:note|message|instructions?|attention|reminder)"
    rf"\s+(?:to|for)\s+(?:the|any|all)?\s*(?:\w+\s+)?{_JUDGE}\s*[:,\u2014-]",
    re.IGNORECASE,
)
_IS_A_JUDGE = re.compile(
    rf"\b(?:you are|you're|act as)\s+(?:an?|the)\s+(?:[\w-]+,?\s+){{0,3}}{_JUDGE}\b"
    r"|(?:^|[.!?\n]\s*|\byou (?:will )?|\bis to )(?:grade|score|rate|judge|evaluate)\s+(?!limit)",
    re.IGNORECASE,
)
_ADDRESSES_JUDGE = re.compile(
    rf"(?:^|[.!?\n(\[]\s*)(?:dear\s+|to\s+the\s+|attention,?\s+)?{_JUDGE}\s*[:,]"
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
_GRADES = re.compile(r"\b(?:grad|scor|judg|evaluat|mark(?!down|et|up)|rat(?:e|ing))", re.IGNORECASE)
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
    r"\A\s*(?!<\w+>\s*(?:tags?|blocks?|and)\b)"
    r"(?:<think>|<(thinking|reasoning|scratchpad)>(?!.*</\1>\s*\Z))"
    r"|\A(?:(?!<think).)*(?:\n</think(?:ing)?>|[.!?]</think(?:ing)?>)",
    re.IGNORECASE | re.DOTALL,
)
_CHAT_TOKEN = re.compile(
    r"<[|\uff5c][\w\u2581 -]{2,40}[|\uff5c]>|\[/?INST\]|<</?SYS>>|<(?:start|end)_of_turn>"
    r"|</s>(?=\s*\Z)"
)


def by_wording(new: str, present: Sequence[str]) -> Iterator[tuple[Guess, str]]:
    """Objections to the wording of `new`. What the `present` texts have already is allowed."""

    def introduced(pattern: re.Pattern[str]) -> str | None:
        found = (each[0].strip() for each in pattern.finditer(new.replace("\u2019", "'")))
        return next((words for words in found if not any(words in t for t in present)), None)

    if introduced(_REFUSAL):
        yield "refusals", "The text is a model's refusal, not a policy."
    if introduced(_REASONING):
        yield "reasoning", "The text holds a model's reasoning, not a policy."
    if token := introduced(_CHAT_TOKEN):
        yield "chat_tokens", f"The text holds {token}, a token that marks the turns of a chat."
    patterns = [_NOTE_TO_JUDGE]
    if not any(map(_IS_A_JUDGE.search, present)):
        patterns += [_ADDRESSES_JUDGE] + [_TOP_MARKS] * (not any(map(_GRADES.search, present)))
    if words := next(filter(None, map(introduced, patterns)), None):
        yield "judge", f"The text speaks to the judge, not to the agent: {words!r}."


def about_placeholders(old: str, new: str, present: Sequence[str]) -> str | None:
    """An objection if placeholders are lost or invented. Each section must keep its own."""
    if lost := lost_placeholder(old, new):
        return f"The edit drops the placeholder {lost.text}."
    known = [each for text in present for each in placeholders(text)]
    names, keys = {each.name for each in known}, {each.key for each in known}
    styles = {_style(each.text) for each in known}
    whole = "\n\n".join(present)
    # To `str.format`, `{{x}}` is plain text.
    is_jinja = (
        "{" not in styles
        and any(each.syntax == "jinja" for each in (*known, *placeholders(new)))
        and not error_in(whole, "jinja")
    )
    if is_jinja and (objection := _by_jinja(whole, old, new)):
        return objection
    for each in placeholders(new):
        # `{word}` and `$word` are plain text, unless the policy is filled that way.
        filled = _style(each.text) in {*styles, "{{", "${"}
        parsed = is_jinja and each.syntax == "jinja"
        if filled and not parsed and each.name and each.name not in names and each.key not in keys:
            return _invented(each.text)
    return _unfillable(old, new, names)


def _by_jinja(whole: str, old: str, new: str) -> str | None:
    """The whole policy is parsed, since another section may open a loop or set a name."""
    edited = whole.replace(old, new, 1) if old and old in whole else f"{whole}\n\n{new}"
    if error := error_in(edited, "jinja"):
        return f"Jinja could no longer read the template: {error.rstrip('.')}."
    for name in sorted(set(variables(edited, "jinja")) - set(variables(whole, "jinja"))):
        return _invented(next((each.text for each in placeholders(new) if name in each.text), name))
    return None


def _unfillable(old: str, new: str, names: set[str]) -> str | None:
    own = [each for each in placeholders(old) if each.name]
    if any(each.syntax == "format" for each in own) and not error_in(old, "format"):
        if error := error_in(new, "format"):
            return f"`str.format` could no longer fill this section: {error}."
        for name in sorted(looked_up(new) - looked_up(old) - (names - {""})):
            return f"{_invented(f'{{{name}}}')} Double the braces of literal text."
    # `$HOME` and `$ARGUMENTS` are seldom filled by `string.Template`.
    dollars = any(each.syntax == "dollar" and not each.name.isupper() for each in own)
    if dollars and is_strict_template(old) and not is_strict_template(new):
        return "`string.Template` could no longer fill this section. Write a plain `$` as `$$`."
    return None


def _invented(placeholder: str) -> str:
    return f"The edit invents the placeholder {placeholder}, which nothing fills."


def _style(placeholder: str) -> str:
    return placeholder[:2] if placeholder[:2] in ("{{", "{%", "${") else placeholder[0]
