"""Input and output: readers of tables and documents, chunking, and writers of results."""
