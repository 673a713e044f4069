"""The program of a child process. The parent never imports it.

A function here whose name begins with `_call_` is where a stack of the user's code begins.
"""
