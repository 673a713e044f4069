"""Stored jobs. The database does the locking, and keeps them through crashes."""
