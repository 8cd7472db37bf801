"""Finding plugins, deciding whose records win, and decorators for writing them."""
