"""Options, progress bars and error handling that both command-line programs share."""
