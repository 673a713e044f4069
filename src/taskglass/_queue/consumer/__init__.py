"""A supervisor's side of a queue: it takes jobs, keeps its lease, and saves their results."""
