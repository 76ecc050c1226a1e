"""`evolve ask`: the runtime with real tools, saved sessions, review and an MCP server."""
