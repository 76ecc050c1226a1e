"""What evolve knows of models without calling one: their names, servers and clients."""
