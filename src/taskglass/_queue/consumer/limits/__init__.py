"""Holds each `Limit` for the whole service: a value of it is leased to one process at a time."""
