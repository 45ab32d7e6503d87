"""How well an Evaluator tells right steps from wrong ones."""
