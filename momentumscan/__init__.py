"""Where does a momentum method converge, how fast, and where does it fail?"""

import os as _os

import lazy_loader

# In a checkout, bench, methods, problems and reports are symbolic links to the top-level directories. Where Git writes
# links as plain files, as it does on Windows, search the checkout's root instead.
if _os.path.isfile(_os.path.join(__path__[0], "bench")):
    __path__.append(_os.path.dirname(__path__[0]))

# The names in __init__.pyi load on first use, so that importing the package starts neither JAX nor pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
