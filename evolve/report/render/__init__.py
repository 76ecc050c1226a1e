"""A `Report` as plain text, Markdown, HTML or JSON. No renderer knows what a report is about."""
