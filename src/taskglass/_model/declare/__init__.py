"""What a user declares: specs, their policies, backoff and schedules."""
