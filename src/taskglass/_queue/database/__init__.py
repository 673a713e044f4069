"""The two databases, behind one interface, and the statements that both understand."""
