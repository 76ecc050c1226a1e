"""The hosted models that evolve suggests. A test holds the templates and the docs to these."""

SMALL_MODEL = "openai/gpt-6.1-terra"
FAST_MODEL = "anthropic/claude-haiku-5-5"
STRONG_MODEL = "anthropic/claude-sonnet-5-5"

# What a run first asks each model, to learn that its name and its key work.
GREETING = "Reply with the word OK."
