"""An MCP server on stdio whose tools do what the protocol allows and providers do not."""

import json
import sys

PNG = "iVBORw0KGgo="
LONG = "count_" * 11 + "bolts"
BLOB = {"uri": "file:///a.bin", "mimeType": "application/zip", "blob": "AAAA"}
RESULTS = {
    "stock.level": {"content": [{"type": "text", "text": "17"}]},
    LONG: {"content": [{"type": "text", "text": "18"}]},
    "structured": {"content": [], "structuredContent": {"bolts": 19}},
    "blob": {"content": [{"type": "resource", "resource": BLOB}]},
    "audio": {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/ogg"}]},
    "photo": {"content": [{"type": "image", "data": PNG, "mimeType": "image/png"}]},
}
NESTED = {"properties": {"bin": {"$ref": "#/$defs/Bin"}}, "$defs": {"Bin": {"type": "integer"}}}
TOOLS = [{"name": name, "inputSchema": {"type": "object", **NESTED}} for name in RESULTS]
BROKEN = {"name": "broken", "inputSchema": {"type": "object", "properties": {"a b": {}}}}


def answer(method, given):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "awkward", "version": "1"}}
        return {"protocolVersion": given["protocolVersion"], **about}
    if method == "tools/list":
        return {"tools": [BROKEN]} if given.get("cursor") else {"tools": TOOLS, "nextCursor": "2"}
    return RESULTS[given["name"]]


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = answer(message["method"], message.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
