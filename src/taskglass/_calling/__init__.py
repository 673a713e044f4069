"""How a user's function is called, in the supervisor's process and in a child process alike."""
