"""Each kind of audit as the loop sees it: its keys, seeds and pinned files. Loads no Inspect."""
