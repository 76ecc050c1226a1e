"""The runtime put to work in a workspace: real tools, saved sessions, review and an MCP server."""
