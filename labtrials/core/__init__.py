"""Dimensions, options, records, messages and errors. Uses the standard library only."""
