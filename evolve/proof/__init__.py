"""The statistical tests behind every verdict, as pure functions, and their verification."""
