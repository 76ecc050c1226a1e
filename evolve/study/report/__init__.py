"""A study's plan and its result, each as a `Report`."""
