"""./dev test runtimes [GLOB]: the functions of Python, Java and node in profiles."""

import sys

import cpython
import support

if __name__ == "__main__":
    support.run_tests((cpython,), *sys.argv[1:])
