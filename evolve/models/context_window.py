"""Notices a server that shortens a long request and says nothing, as Ollama and LM Studio do.

Any count of prompt tokens shows that the context holds so many. If a count looks like a limit, the
request is sent once more at twice its length. A count that then fails to grow is the limit.
"""

import asyncio
import math
import secrets
from collections.abc import Awaitable, Callable, Sequence

from evolve.common.money import Tokens
from evolve.models.chat import Ending, Message, Reply, Request

SMALLEST_CONTEXT = 256
# Ordinary text has fewer characters than this for each token.
MOST_CHARS_A_TOKEN = 5.5
# A chat template adds about so many tokens to each message.
TOKENS_A_MESSAGE = 8
# A request that is longer by this factor must have more tokens. One of twice the length has that.
CLEARLY_LONGER, DOUBLED = 1.1, 1.6


class ContextWatch:
    def __init__(self, send: Callable[[Request], Awaitable[Reply]]) -> None:
        self._send, self._probing = send, asyncio.Lock()
        # The highest count so far, and the characters of the shortest request that had it.
        self._top = self._chars_at_top = 0
        self._limited = self._trusted = False

    @property
    def words(self) -> str:
        return f"The server reads at most about {self._top:,} tokens, and drops the rest unasked."

    async def saw_it_whole(self, request: Request, reply: Reply) -> tuple[bool, Tokens | None]:
        """Whether the model surely did, and what it cost to find that out."""
        count, chars = reply.tokens.read if reply.tokens else 0, _chars(request.messages)
        # Whole turns are dropped, so a shortened request may fall short of the limit by one.
        sizes = [len(str(m.get("content"))) for m in request.messages[:-1] if m["role"] != "system"]
        reach = count + TOKENS_A_MESSAGE + math.ceil(max(sizes, default=0) / 3)
        spent = None
        async with self._probing:
            if count > self._top:
                self._top, self._chars_at_top = count, chars
            open_ = not (self._trusted or self._limited) and reach > max(
                self._top, SMALLEST_CONTEXT
            )
            if open_ and self._looks_cut(count, reach, chars):
                spent = await self._probe(request, count)
        return not (self._limited and reach > self._top), spent

    def _looks_cut(self, count: int, reach: int, chars: int) -> bool:
        # Contexts are nearly always a power of two.
        near_a_usual_limit = 2 ** math.ceil(math.log2(max(count - 1, 1))) <= reach
        stuck = chars > CLEARLY_LONGER * self._chars_at_top
        return bool(count) and (near_a_usual_limit or stuck or chars > MOST_CHARS_A_TOKEN * count)

    async def _probe(self, request: Request, count: int) -> Tokens | None:
        settings = {**request.settings, "max_tokens": 1}
        longer = await self._send(Request(_doubled(list(request.messages)), settings))
        if longer.ending is Ending.OVERFLOW or not longer.tokens:
            self._trusted = True
            return None
        if longer.tokens.read > self._top:
            self._top, self._chars_at_top = longer.tokens.read, 2 * _chars(request.messages)
        if longer.tokens.read >= DOUBLED * count:
            return longer.tokens
        # A server that makes its counts up gives as many for one word.
        short = await self._send(Request([{"role": "user", "content": "Hi"}], settings))
        self._limited = bool(short.tokens and short.tokens.read < count / 2)
        self._trusted = not self._limited
        return longer.tokens + short.tokens if short.tokens else longer.tokens


def _chars(messages: Sequence[Message]) -> int:
    return sum(len(str(message.get("content") or "")) for message in messages)


def _doubled(messages: list[Message]) -> list[Message]:
    """It starts with a random word, since some servers leave what they had cached uncounted."""
    system = [message for message in messages if message["role"] == "system"]
    turns = [message for message in messages if message["role"] != "system"]
    text = "\n".join(str(message.get("content") or "") for message in (*system, turns[-1]))
    first = [{"role": "user", "content": text}, {"role": "assistant", "content": "OK"}]
    last = turns[-1] | {"content": f"{turns[-1].get('content')}\n{text}"}
    longer = [*system, *first, *turns[:-1], *turns] if turns[1:] else [*system, last]
    return [longer[0] | {"content": f"{secrets.token_hex(4)} {longer[0]['content']}"}, *longer[1:]]
