"""The subcommands of `qlab`."""
