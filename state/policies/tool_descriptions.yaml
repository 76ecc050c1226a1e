# What the search adds to the descriptions in ../tools.yaml, as `tool: {description, hints}`.
