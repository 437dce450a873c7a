// A web server on the given port. GET /quit ends it in the orderly way that --cpu-prof needs.
const http = require("http");

function loadOrders() {
    const orders = [];
    for (let id = 0; id < 400; id++) orders.push({id, price: (id * 7919) % 1000, name: `item <${id}>`});
    return orders;
}

function rankOrders(orders) {
    for (let i = 1; i < orders.length; i++) {
        for (let j = i; j > 0 && orders[j - 1].price > orders[j].price; j--) {
            const dearer = orders[j - 1];
            orders[j - 1] = orders[j];
            orders[j] = dearer;
        }
    }
}

function renderPage(orders) {
    let page = "";
    for (const order of orders) page += `<li>${order.name.replaceAll("<", "&lt;")}: ${order.price.toFixed(2)}`;
    return page;
}

function tagPage(page) {
    return Buffer.from(page).toString("base64").slice(-32);
}

// That profiler's thread waits while the client takes a reply, and so samples too late. Requests are long, for
// that to be rare.
function handle(request, response) {
    if (request.url === "/quit") return response.end(() => process.exit());
    let orders;
    for (let page = 0; page < 10; page++) {
        orders = loadOrders();
        rankOrders(orders);
        response.setHeader("ETag", tagPage(renderPage(orders)));
    }
    response.end(JSON.stringify(orders));
}

http.createServer(handle).listen(Number(process.argv[2]), "127.0.0.1");
