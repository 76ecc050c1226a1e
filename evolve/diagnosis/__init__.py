"""What the rollouts of a run say about its cases, as data. Nothing here calls a model."""
