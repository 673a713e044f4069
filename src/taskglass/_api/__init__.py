"""What users call. It checks what they pass, and leaves the work to the engine."""
