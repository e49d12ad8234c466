"""A filter that refuses the system calls with which a program could get round its namespaces or its warden."""

import errno
import struct
from typing import NamedTuple


class _Rule(NamedTuple):
    x86_64: int
    aarch64: int
    if_first_argument_has: int = 0
    """Refuse the call only if one of these bits is set."""


_CLONE_NEWUSER = 0x10000000
_REFUSED = {
    # In a user namespace of its own, a program could mount a file system that nobody measures.
    "unshare": _Rule(272, 97),
    "clone": _Rule(56, 220, _CLONE_NEWUSER),
    "clone3": _Rule(435, 435),  # a filter cannot read its flags; the C library falls back on clone
    # These hold memory that belongs to no process.
    "memfd_create": _Rule(319, 279),
    "memfd_secret": _Rule(447, 447),
    "shmget": _Rule(29, 194),
    "semget": _Rule(64, 190),
    "msgget": _Rule(68, 186),
    "io_uring_setup": _Rule(425, 425),
    "bpf": _Rule(321, 280),
    # The user's keyring, with any credentials in it, crosses namespaces.
    "add_key": _Rule(248, 217),
    "request_key": _Rule(249, 218),
    "keyctl": _Rule(250, 219),
    # Only Unix sockets (1). Some kinds, such as a virtual machine's link to its host, cross namespaces too.
    "socket": _Rule(41, 198, 0xFFFFFFFE),
    # These could starve the warden.
    "prlimit64": _Rule(302, 261, 0xFFFFFFFF),  # process 0 is the caller itself
    "setpriority": _Rule(141, 140),
    "sched_setscheduler": _Rule(144, 119),
    "sched_setattr": _Rule(314, 274),
}
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# Classic BPF, as in seccomp(2). An instruction is (operation, skip if true, skip if false, operand).
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_X32_CALL = 0x40000000
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_REFUSE = (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)


def compile_filter(machine: str) -> bytes:
    """The filter, in the form that `bwrap --seccomp` reads. Calls by another architecture's numbers are refused."""
    code = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, ARCHITECTURES[machine]), _REFUSE]
    code += [(_LOAD, 0, 0, _NUMBER), (_IF_ANY_BIT, 0, 1, _X32_CALL), _REFUSE]
    for rule in _REFUSED.values():
        verdict = [_REFUSE]
        if bits := rule.if_first_argument_has:
            verdict = [(_LOAD, 0, 0, _FIRST_ARGUMENT), (_IF_ANY_BIT, 0, 1, bits), _REFUSE, _ALLOW]
        code += [(_IF_EQUAL, 0, len(verdict), getattr(rule, machine)), *verdict]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*code, _ALLOW])
