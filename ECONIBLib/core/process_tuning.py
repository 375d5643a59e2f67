"""Tune a process that ECONIB owns: the command or a worker, never a user's script or Slicer."""

from __future__ import annotations

import ctypes
import sys
from importlib import util

M_ARENA_MAX = -8  # of glibc's malloc.h


def share_allocator_arena() -> None:
    """Let threads reuse each other's freed arrays. glibc's arena for each thread adds 100 MB to the peak memory."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_ARENA_MAX, 1)


def defer_numpy_submodules() -> None:
    """Load `numpy.testing` and `numpy.f2py` on first use. SciPy copies NumPy's namespace, which would import both."""
    for name in ("testing", "f2py"):
        if f"numpy.{name}" not in sys.modules and (spec := util.find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = util.LazyLoader(spec.loader)
            sys.modules[spec.name] = module = util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(sys.modules["numpy"], name, module)
