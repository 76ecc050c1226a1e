# Each name is a scorer of the task, or a key of a scorer that returns a mapping.
includes: {tier: auxiliary, better: higher, range: [0, 1]}
