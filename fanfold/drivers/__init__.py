"""Drivers: each makes single attempts against one model, and says what they cost."""
