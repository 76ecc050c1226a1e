"""The one reader of a reply's reasoning, for servers that leave it in the text."""

import json
import re

# Each try at a bracket may read to the end, so a reply full of them must not get a try for each.
MOST_FAILED_TRIES = 2_000

_NAME = r"(?:\w+:)?(?:think(?:ing)?|thought|reasoning|scratchpad)"
_OPENS = rf"<{_NAME}>|\[think\]|\u25c1think\u25b7|<\|begin_of_thought\|>|<\|start_thinking\|>"
_CLOSES = rf"</{_NAME}>|\[/think\]|\u25c1/think\u25b7|<\|end_of_thought\|>|<\|end_thinking\|>"
_LANDMARK = re.compile(rf"(?P<opens>{_OPENS})|(?P<closes>{_CLOSES})|[{{\[]", re.IGNORECASE)
# OpenAI's harmony format, also as it looks once a server has dropped its special tokens.
_CHANNEL = re.compile(r"\A\s*(?:(?:<\|start\|>assistant)?<\|channel\|>|analysis(?=[A-Z]))")
_FINAL = re.compile(r"<\|channel\|>final(?:[^<]*<\|message\|>)?|assistantfinal")
_FRAME = re.compile(r"<\|(?:return|end|(?:begin|end)_of_solution|(?:start|end)_response)\|>", re.I)


def without_reasoning(reply: str) -> str:
    """What the model meant to say. Nothing, if it never finished thinking.

    A closing tag alone ends reasoning that the chat template had opened. Tags inside JSON are text.
    """
    if _FINAL.search(reply) or _CHANNEL.match(reply):
        reply = ["", *_FINAL.split(reply)[1:]][-1]
    decoder, failures = json.JSONDecoder(strict=False), 0
    said, start, end, opened = "", 0, 0, None
    while mark := _LANDMARK.search(reply, end):
        end = mark.end()
        if mark["closes"]:
            said, start, opened = "" if opened is None else said + reply[start:opened], end, None
        elif mark["opens"]:
            opened = mark.start() if opened is None else opened
        elif failures < MOST_FAILED_TRIES:
            try:
                end = decoder.raw_decode(reply, mark.start())[1]
            except (ValueError, RecursionError):
                failures += 1
    unfinished = opened is not None and not (said + reply[start:opened]).strip()
    return "" if unfinished else _FRAME.sub("", said + reply[start:]).strip()
