"""The store holds the truth about every job. `interface.Store` is all that the rest of fanfold knows of it."""
