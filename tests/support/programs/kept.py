"""Makes one change in a keeper's process, and prints what the processes before and after it found, as JSON."""

import ctypes
import json
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from ortstress.scheduler.binding import open_core
from ortstress.workers.forks import ForkDied, Forks

libc = ctypes.CDLL(None)
libc.sbrk.restype = libc.mmap.restype = ctypes.c_void_p
PAGE, PRIVATE, FIXED = mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, 0x10

items = []
written, untouched = mmap.mmap(-1, 2 * PAGE, PRIVATE), mmap.mmap(-1, 64 << 20, PRIVATE)
written[PAGE - 4 : PAGE] = b"last"
with open(__file__, "rb") as source:
    of_a_file = mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_COPY)
address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(written)))


def look(answer):
    state = {
        "items": items,
        "pages": [written[PAGE - 4 : PAGE + 4].hex(), untouched[:4].hex(), of_a_file[:4].hex()],
        "threads": len(os.listdir("/proc/self/task")),
        "folder": os.getcwd(),
        "variable": os.environ.get("KEPT"),
        "heap end": libc.sbrk(0) - heap_end < 1 << 20,
        "device": "/dev/zero" in Path("/proc/self/maps").read_text(),
        "file": any(os.path.realpath(each) == os.path.realpath(__file__) for each in new_descriptors()),
    }
    answer({"state": state, "process": os.getpid(), "parent": os.getppid()})


def new_descriptors():
    return [each for each in Path("/proc/self/fd").iterdir() if int(each.name) >= 100]


def write(answer):
    items.append(1)
    written[PAGE - 4 : PAGE + 4], untouched[:4], of_a_file[:4] = b"12345678", b"1234", b"1234"
    answer(None)


def discard_and_read(answer):
    written.madvise(mmap.MADV_DONTNEED)
    answer(written[PAGE - 1])


def map_over_and_read(answer):
    libc.mmap(
        address, ctypes.c_size_t(2 * PAGE), mmap.PROT_READ | mmap.PROT_WRITE, PRIVATE | FIXED, -1, ctypes.c_long()
    )
    answer(written[PAGE - 1])


def allocate(answer):
    libc.sbrk(4 << 20)
    items.append(bytearray(8 << 20))
    answer(None)


def change_the_process(answer):
    threading.Thread(target=threading.Event().wait).start()
    os.dup2(os.open(__file__, os.O_RDONLY), 100)
    os.chdir("/")
    os.environ["KEPT"] = "1"
    answer(None)


def unmap(answer):
    libc.munmap(address, ctypes.c_size_t(PAGE))
    answer(None)


def write_too_much(answer):
    untouched[::PAGE] = b"1" * (len(untouched) // PAGE)
    answer(None)


def map_a_device(answer):
    items.append(mmap.mmap(os.open("/dev/zero", os.O_RDWR), PAGE, mmap.MAP_PRIVATE))
    answer(None)


def leave_a_child(answer):
    answer(subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"]).pid)


def crash(answer):
    items.append(1)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    open_core().sched_install()
    heap_end = libc.sbrk(0)
    forks = Forks(Path(tempfile.gettempdir()))
    before = forks.run_kept(look)
    try:
        result = forks.run_kept(globals()[sys.argv[1]])
    except ForkDied as death:
        result = death.status
    after = [forks.run_kept(look) for _ in range(2)]
    forks.tidy_up()
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    print(json.dumps({"before": before, "result": result, "after": after, "children": children}))
