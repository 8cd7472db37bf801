"""How each runtime rounds, and the kernels of those that follow no reference kernel."""
