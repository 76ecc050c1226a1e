right_tool: {tier: auxiliary, better: higher, range: [0, 1]}
