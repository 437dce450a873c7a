// A web server in node. GET /fault/NAME makes something go wrong. It takes --expose-gc.
const http = require("http");

const faults = new Set();
let served = 0;

// Its time goes to node's own functions and to a builtin.
function priceOrder() {
    let total = 0;
    for (let i = faults.has("slow") ? 6000 : 150; i > 0; i--) total += Buffer.from(`order ${i}`).toString("hex").length;
    return total;
}

function handle(request, response) {
    if (request.url.startsWith("/fault/")) faults.add(request.url.slice("/fault/".length));
    const total = priceOrder();
    if (++served % (faults.has("collect") ? 1 : 10) === 0) globalThis.gc();
    response.end(`${total}`);
}

http.createServer(handle).listen(Number(process.argv[2]), "127.0.0.1");
