"""A web server in Python with a thread for each connection. GET /fault/NAME makes something go wrong."""

import gc
import http.server
import sys
import threading

faults = set()


def parse_order():
    return [{"item": [number]} for number in range(150)]


def price_order():
    total = 0
    for number in range(60000 if "slow" in faults else 1500):
        total += number * number
    return total


def rebuild_index():
    total = 0
    while True:
        total = (total * 31 + 7) % 1000003


class Shop(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    served = 0

    def do_GET(self):
        if self.path.startswith("/fault/"):
            faults.add(self.path.removeprefix("/fault/"))
        if self.path == "/fault/hog":
            threading.Thread(target=rebuild_index, daemon=True).start()
        parse_order()
        price_order()
        Shop.served += 1
        if Shop.served % (1 if "collect" in faults else 10) == 0:
            gc.collect()
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Shop).serve_forever()
