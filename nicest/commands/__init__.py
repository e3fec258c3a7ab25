"""One module for each subcommand, each with a `run` that takes the parsed options."""
