"""The built-in workflows, one file each, and users' own. base.py describes the shape that they share."""
