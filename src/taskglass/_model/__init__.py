"""The data that goes in and comes out. It has no threads and no state."""
