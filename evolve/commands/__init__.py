"""What the commands and the Python calls do to a workspace."""
