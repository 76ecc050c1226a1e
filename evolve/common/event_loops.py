"""A notebook runs an event loop, on whose thread a user's function could not call `asyncio.run`."""

import asyncio


def in_an_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
