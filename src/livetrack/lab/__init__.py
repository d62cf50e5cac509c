"""A laboratory's samples: their records, fields, revisions, archive and quality control.

The window, the command line and Python programs share these functions. Each one that changes a
sample takes its directory and the operator's name, logs the change and returns the new `Sample`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
