"""./dev test deploy [GLOB]: runs the test_* functions, and reports them as cmocka does."""

import contextlib
import fnmatch
import sys
import time
import traceback

import containers
import kubernetes
import monitoring
import packaging
import support


def passes(name, test):
    started = time.monotonic()
    try:
        with contextlib.ExitStack() as cleanup:
            test(cleanup)
    except Exception:
        traceback.print_exc(file=sys.stdout)
        print(f"[  FAILED  ] {name}", flush=True)
        return False
    print(f"[       OK ] {name} ({time.monotonic() - started:.0f} s)", flush=True)
    return True


def main(pattern="*"):
    with support.SUITE:
        results = [
            passes(name.removeprefix("test_"), test)
            for module in (monitoring, kubernetes, containers, packaging)
            for name, test in list(vars(module).items())
            if fnmatch.fnmatch(name, f"test_{pattern}")
        ]
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
