"""Asks Linux to run this thread promptly and briefly, since it shares its cores with the engine it feeds.

From Linux 6.12 any thread may ask for a short time slice. It then runs sooner when it wakes, and gets no more
CPU than before. Elsewhere this does nothing.
"""

import ctypes
import os
import platform
import struct
import sys

_SLICE_NANOSECONDS = 300_000
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # glibc has no wrapper before 2.41
_ATTRIBUTES = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, runtime, deadline, period


def ask_for_short_slices() -> None:
    number = _SCHED_SETATTR.get(platform.machine())
    if sys.platform == "linux" and number and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = _ATTRIBUTES.pack(_ATTRIBUTES.size, os.SCHED_OTHER, 0, nice, 0, _SLICE_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(ctypes.c_long(number), ctypes.c_long(0), attributes, ctypes.c_long(0))
