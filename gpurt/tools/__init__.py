"""What stands behind the subcommands. Each tool is a user of `gpurt.build`."""
