"""A prompt as text: its sections, and its placeholders."""
