"""./dev test pages [GLOB]: the pages in headless Chromium."""

import sys

import causes
import flames
import reach
import support
import unwatched

if __name__ == "__main__":
    with support.SUITE:
        unwatched.begin()
        support.run_tests((causes, flames, reach, unwatched), *sys.argv[1:])
