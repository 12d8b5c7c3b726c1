"""The sandbox's seccomp filter: what namespaces and resource limits leave open."""

import errno
import struct
from typing import NamedTuple


class _Numbers(NamedTuple):
    x86_64: int
    aarch64: int | None


_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # AUDIT_ARCH_* in linux/audit.h
MACHINES = tuple(_ARCHITECTURES)
_CLONE, _CLONE3 = _Numbers(56, 220), _Numbers(435, 435)
REFUSED = {
    # Root is exempt from the limit on processes, and each process would have a memory limit of its own.
    "fork": _Numbers(57, None),
    "vfork": _Numbers(58, None),
    # Some families of sockets belong to no network namespace.
    "socket": _Numbers(41, 198),
    "io_uring_setup": _Numbers(425, 425),
    # The user's keyring is inherited.
    "add_key": _Numbers(248, 217),
    "request_key": _Numbers(249, 218),
    "keyctl": _Numbers(250, 219),
    # These hold memory outside the address space.
    "memfd_create": _Numbers(319, 279),
    "memfd_secret": _Numbers(447, 447),
    "shmget": _Numbers(29, 194),
    "semget": _Numbers(64, 190),
    "msgget": _Numbers(68, 186),
    # A new namespace could mount a disk of any size, and the sandbox's first process has no limits.
    "unshare": _Numbers(272, 97),
    "ptrace": _Numbers(101, 117),
    "process_vm_writev": _Numbers(311, 271),
    # No calculation needs these parts of the kernel.
    "bpf": _Numbers(321, 280),
    "perf_event_open": _Numbers(298, 241),
    "userfaultfd": _Numbers(323, 282),
}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16  # offsets in struct seccomp_data
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_X32_CALLS, _CLONE_THREAD = 0x40000000, 0x10000


def seccomp_filter(machine: str) -> bytes:
    """A classic BPF program, as `bwrap --seccomp` reads it. It allows threads, but no other process."""
    allow, refuse = _step(_RETURN, _ALLOW), _step(_RETURN, _FAIL_WITH | errno.EPERM)
    unknown = _step(_RETURN, _FAIL_WITH | errno.ENOSYS)
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, _ARCHITECTURES[machine], skip=1), refuse]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32_CALLS, else_skip=1), unknown]
    for numbers in REFUSED.values():
        if (number := getattr(numbers, machine)) is not None:
            steps += [_step(_IF_EQUAL, number, else_skip=1), refuse]
    # A filter cannot read clone3's flags. Told that there is no such call, libc uses clone.
    steps += [_step(_IF_EQUAL, getattr(_CLONE3, machine), else_skip=1), unknown]
    steps += [_step(_IF_EQUAL, getattr(_CLONE, machine), else_skip=3), _step(_LOAD, _FIRST_ARGUMENT)]
    steps += [_step(_IF_ANY_BIT, _CLONE_THREAD, skip=1), refuse, allow]
    return b"".join(steps)


def _step(operation: int, value: int, *, skip: int = 0, else_skip: int = 0) -> bytes:
    return struct.pack("=HBBI", operation, skip, else_skip, value)
