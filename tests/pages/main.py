"""./dev test pages [GLOB]: the pages in headless Chromium."""

import sys

import flames
import incident
import overview
import reach
import support
import unwatched

if __name__ == "__main__":
    with support.SUITE:
        unwatched.begin()
        incident.begin()
        support.run_tests((overview, reach, flames, unwatched, incident), *sys.argv[1:])
