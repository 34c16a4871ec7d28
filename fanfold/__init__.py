"""Bulk LLM jobs that lose no row, pay once and report the true bill.

The public names are those in __init__.pyi. Each is imported when it is first used. Everything else is internal.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
