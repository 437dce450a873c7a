"""Runs for ever in the shape that the argument names."""

import asyncio
import gc
import os
import sys
import threading
import time
import zlib


def spin(seconds=1e9):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def threads():
    def hog():
        spin()

    def victim():
        while True:
            time.sleep(0.001)

    def idler():
        time.sleep(1e6)

    for target in [idler] * 50 + [victim]:
        threading.Thread(target=target).start()
    hog()


def forks():
    def worker():
        spin()

    while not os.path.exists(sys.argv[2]):
        spin(0.05)
    if os.fork() == 0:
        worker()
    os.wait()


def tasks():
    async def busy_task():
        while True:
            spin(0.005)
            await asyncio.sleep(0)

    async def idle_task():
        await asyncio.sleep(1e6)

    async def both():
        await asyncio.gather(idle_task(), busy_task())

    asyncio.run(both())


def natives():
    """Python calls C, which calls Python, which calls into a library and into the kernel."""
    import ctypes

    data = os.urandom(1 << 14)

    def compare(first, second):
        zlib.compress(data)
        os.urandom(1 << 16)
        return 0

    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    while True:
        ctypes.CDLL(None).lfind(b"a", b"b", ctypes.byref(ctypes.c_size_t(1)), 1, callback)


def collects():
    kept = [[number] for number in range(100000)]
    while kept:
        gc.collect()


def redefines():
    """Each function is freed before the next is made, which takes its place. Its caller tells its name."""
    def in_even(function):
        function()

    def in_odd(function):
        function()

    for number in range(10**9):
        caller, name = (in_odd, f"odds_{number:09}") if number % 2 else (in_even, f"even_{number:09}")
        scope = {"spin": spin}
        exec(f"def {name}(): spin({0.02 if number % 11 else 1.5})", scope)
        caller(scope.pop(name))


def größe_測定():
    spin()


def descend(depth=400):
    if depth:
        descend(depth - 1)
    spin()


def execs():
    while not os.path.exists(sys.argv[2]):
        spin(0.05)
    os.execv(sys.argv[3], [sys.argv[3], __file__, "größe_測定"])


globals()[sys.argv[1]]()
