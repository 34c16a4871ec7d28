"""Jobs that start by themselves: what is declared, what the store keeps of it, and the scheduler."""
