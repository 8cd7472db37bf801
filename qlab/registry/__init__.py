"""Finding plugins, deciding whose records win, and decorators for writing them."""

from qlab.registry.registry import Registry, block, current_registry, register, unregister

__all__ = ["Registry", "block", "current_registry", "register", "unregister"]
