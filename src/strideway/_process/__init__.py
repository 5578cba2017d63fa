"""Copes with what a program may do to its process: forks, signals, exit and sub-interpreters."""

from .. import _core
from . import forks
from .lazy import lazy_attributes as lazy_attributes

_core.check_interpreter()
forks.install()
