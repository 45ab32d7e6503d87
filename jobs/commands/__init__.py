"""The subcommands of `dualtrack`. Each imports what it needs late, so `--help` stays quick."""
