"""./dev test runtimes [GLOB]: the functions of Python, Java and node in profiles."""

import sys

import cpython
import hotspot
import nodejs
import support

if __name__ == "__main__":
    support.run_tests((cpython, hotspot, nodejs), *sys.argv[1:])
