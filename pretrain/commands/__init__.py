"""One module per subcommand, each with a `run` that takes its settings and returns a summary."""
