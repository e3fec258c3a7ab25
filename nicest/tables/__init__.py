"""Tables of results: a YAML file of rows, one runner, and Markdown, CSV and LaTeX."""
