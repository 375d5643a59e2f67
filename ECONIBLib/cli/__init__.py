"""The `econib` command. Each subcommand imports its work when it runs, so that `--help` is quick."""
