"""The subcommands of `warpwatch cache`."""
