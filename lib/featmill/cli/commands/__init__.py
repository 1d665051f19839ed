"""The commands that are not jobs. Each module here is one, and names it `command`."""
