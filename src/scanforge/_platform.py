"""All that differs between Linux, macOS and Windows."""

from __future__ import annotations

import ctypes
import functools
import math
import mmap
import os
import platform
import stat
import sys
from collections.abc import Callable, Iterator

# Only Linux takes this advice.
HUGE_PAGE_ADVICE: int | None = getattr(mmap, "MADV_HUGEPAGE", None)

if sys.platform == "win32":
    import msvcrt
    import sysconfig
    from ctypes import byref, c_size_t, c_uint32, c_void_p

    libc = ctypes.CDLL("ucrtbase")
    # Our own instances, so that what we declare about their functions is ours alone.
    _kernel, _security = ctypes.WinDLL("kernel32"), ctypes.WinDLL("advapi32")
    sched_yield = _kernel.SwitchToThread

    # `platform` would name the processor, also where that only emulates this Python's.
    MACHINE = sysconfig.get_platform().replace("win-amd64", "x86_64")
    # COFF's 32-bit relocations overflow in LLVM's loader. The calling convention stays Windows's.
    OBJECT_FORMAT = "-elf"
    # A stack grows only page by page, so LLVM calls this before it takes `rax` bytes. Windows's
    # own is out of reach: llvmlite's memory manager leaves no room to link a call to a library.
    ASSEMBLY = """
    __chkstk:
        push %rax
        push %rcx
        mov %rsp, %rcx
    1:  sub $4096, %rcx
        test %al, (%rcx)
        sub $4096, %rax
        jg 1b
        pop %rcx
        pop %rax
        ret
    """
    CUDA_DRIVER, NVRTC_BUILTINS = "nvcuda.dll", "nvrtc-builtins64_{}{}.dll"
    CACHE_VARIABLE, CACHES = "LOCALAPPDATA", "~\\AppData\\Local"
    DO_NOT_WAIT = 0

    _THIS_PROCESS, _THIS_PROCESS_TOKEN = c_void_p(-1), c_void_p(-4)
    _TOKEN_USER = _FILE_OBJECT = 1
    _OWNER_AND_ACCESS_LIST = 0x1 | 0x4
    _DENIES, _ONLY_FOR_CHILDREN = 1, 0x8
    # To write, append, delete a child, delete, change the list or the owner; and two generic ones.
    _RIGHTS_TO_CHANGE = 0x2 | 0x4 | 0x40 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
    # The system and the administrators, who are like root, and whoever owns the file.
    _TRUSTED = ("S-1-5-18", "S-1-5-32-544", "S-1-3-4")

    class _AccessEntry(ctypes.Structure):
        _fields_ = (
            ("kind", ctypes.c_uint8),
            ("flags", ctypes.c_uint8),
            ("size", ctypes.c_uint16),
            ("rights", c_uint32),
            ("account", c_uint32),  # its first word
        )

    def at_fork(**hooks: Callable[[], object]) -> None:
        """Windows does not fork."""

    def _allowed_cores() -> int:
        ours, everyones = c_size_t(), c_size_t()
        _kernel.GetProcessAffinityMask(_THIS_PROCESS, byref(ours), byref(everyones))
        # A mask covers only one group of 64, so it counts only if it was narrowed.
        return ours.value.bit_count() if ours.value != everyones.value else os.cpu_count() or 1

    def is_private(file: str | int) -> bool:
        """Whether only this user can change what is at a path, or behind a descriptor."""
        subject: object
        if isinstance(file, str):
            ask, subject = _security.GetNamedSecurityInfoW, ctypes.c_wchar_p(file)
        else:
            ask, subject = _security.GetSecurityInfo, c_void_p(msvcrt.get_osfhandle(file))
        owner, entries, memory = c_void_p(), c_void_p(), c_void_p()
        answers = byref(owner), None, byref(entries), None, byref(memory)
        if error := ask(subject, _FILE_OBJECT, _OWNER_AND_ACCESS_LIST, *answers):
            raise ctypes.WinError(error)
        try:
            # With no list, as on a FAT disk, everyone may do everything.
            return bool(entries) and {_account(owner), *_writers(entries)} <= {_user(), *_TRUSTED}
        finally:
            _kernel.LocalFree(memory)

    def _writers(entries: c_void_p) -> Iterator[str]:
        index, found = 0, ctypes.POINTER(_AccessEntry)()
        while _security.GetAce(entries, index, byref(found)):
            entry = found.contents
            applies = entry.kind != _DENIES and not entry.flags & _ONLY_FOR_CHILDREN
            if applies and entry.rights & _RIGHTS_TO_CHANGE:
                yield _account(byref(entry, _AccessEntry.account.offset))
            index += 1

    @functools.cache
    def _user() -> str:
        answer = (c_void_p * 16)()  # an account's address, a word, and at most 68 bytes
        room = ctypes.sizeof(answer), byref(c_uint32())
        if not _security.GetTokenInformation(_THIS_PROCESS_TOKEN, _TOKEN_USER, answer, *room):
            raise ctypes.WinError()
        return _account(c_void_p(answer[0]))

    def _account(address: object) -> str:
        text = ctypes.c_wchar_p()
        if not _security.ConvertSidToStringSidW(address, byref(text)):
            raise ctypes.WinError()
        try:
            return str(text.value)
        finally:
            _kernel.LocalFree(text)

else:
    libc = ctypes.CDLL(None)
    sched_yield = libc.sched_yield

    MACHINE = platform.machine()
    OBJECT_FORMAT = ASSEMBLY = ""
    CUDA_DRIVER, NVRTC_BUILTINS = "libcuda.so.1", "libnvrtc-builtins.so.{}.{}"
    CACHE_VARIABLE = "XDG_CACHE_HOME"
    CACHES = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    # For `os.open`, in case the path is a pipe.
    DO_NOT_WAIT = os.O_NONBLOCK

    at_fork = os.register_at_fork

    def _allowed_cores() -> int:
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1

    def is_private(file: str | int) -> bool:
        """Whether only this user can change what is at a path, or behind a descriptor."""
        status = os.stat(file)
        return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def usable_cores() -> int:
    """Those that this process may run on, within its container's quota."""
    return min([_allowed_cores(), *cgroup_quotas("/sys/fs/cgroup", _read("/proc/self/cgroup"))])


def cgroup_quotas(root: str, memberships: str) -> Iterator[int]:
    """The quotas, in cores, of the process's control groups and of their ancestors."""
    for membership in memberships.splitlines():
        controllers, _, path = membership.partition(":")[2].partition(":")
        if not controllers:
            mount, files = root, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = f"{root}/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        steps = path.rstrip("/").split("/")
        for depth in range(len(steps)):
            folder = mount + "/".join(steps[: depth + 1])
            fields = " ".join(_read(f"{folder}/{name}") for name in files).split()
            if len(fields) == 2 and all(field.isdigit() and int(field) for field in fields):
                yield math.ceil(int(fields[0]) / int(fields[1]))


def mapped_files() -> list[str]:
    """The libraries that this process has loaded, among others. Only Linux lists them."""
    return [line.split(maxsplit=5)[-1] for line in _read("/proc/self/maps").splitlines()]


def processor_name() -> str:
    for line in _read("/proc/cpuinfo").splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or MACHINE


def peak_bytes(call: Callable[[], object]) -> int | None:
    """The most resident memory that `call` adds. Only Linux can measure it."""
    if sys.platform != "linux":
        return None

    def high_water_mark() -> int:
        return 1024 * int(_read("/proc/self/status").partition("VmHWM:")[2].split()[0])

    libc.malloc_trim(0)  # freed memory that the process still has would be used again, unseen
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # resets the mark
    before = high_water_mark()
    call()
    return high_water_mark() - before


def _read(path: str) -> str:
    """One of the files in which Linux describes itself, or nothing."""
    if sys.platform != "linux":
        return ""
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
