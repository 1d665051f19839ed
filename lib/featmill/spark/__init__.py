"""Spark schedules the work. Nothing below this package imports it."""
