"""What comes out: events, outcomes, snapshots, and the text that they carry."""
