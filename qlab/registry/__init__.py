"""Finding plugins, deciding whose records win, and decorators for writing them."""

from qlab.registry.registry import Registry, block, current_registry, register, unregister
from qlab.registry.views import draw_with_view
from qlab.support.notebook_form import set_drawer

__all__ = ["Registry", "block", "current_registry", "register", "unregister"]

set_drawer(draw_with_view)
