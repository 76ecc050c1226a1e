"""A model that is played by hand: a loopback server that saves each request and waits for a reply.

Request N is written to `N.request.txt`, and is answered once `N.reply.txt` exists.
"""

import time
from pathlib import Path

from evolve.common.money import CHARS_PER_TOKEN
from tests.support.chat_server import ChatRequest, ChatServer, Reply


class Relay(ChatServer):
    """`read` and `written` are tokens, estimated from characters."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._folder, self.read, self.written = folder, 0, 0
        super().__init__(self._relayed)

    def _relayed(self, request: ChatRequest) -> Reply:
        name = f"{len(self.requests):02}"
        text = "\n\n".join(f"=== {role} ===\n{content}" for role, content in request.messages)
        (self._folder / f"{name}.request.txt").write_text(text, encoding="utf-8")
        file = self._folder / f"{name}.reply.txt"
        while not (file.exists() and (reply := file.read_text(encoding="utf-8"))):
            time.sleep(0.5)
        usage = len(request.text) // CHARS_PER_TOKEN, len(reply) // CHARS_PER_TOKEN
        self.read, self.written = self.read + usage[0], self.written + usage[1]
        return Reply(reply, usage=usage)
