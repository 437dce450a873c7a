// A web server in Java with a pool of threads and one of connections. GET /fault/NAME makes something go wrong.

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Set;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;

public class Depot {
    static final Set<String> faults = ConcurrentHashMap.newKeySet();
    static final BlockingQueue<Object> connections = new ArrayBlockingQueue<>(4);
    static final AtomicLong served = new AtomicLong();
    static long sink;

    static Object borrowConnection() {
        try {
            return connections.take();
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    static long priceOrder(long rounds) {
        long total = sink;
        for (long i = 0; i < rounds; i++)
            total = total * 31 + (total >>> 7) + i;
        return total;
    }

    static void handle(HttpExchange exchange) throws IOException {
        String path = exchange.getRequestURI().getPath();
        if (path.startsWith("/fault/"))
            faults.add(path.substring("/fault/".length()));
        Object connection = borrowConnection();
        sink = priceOrder(faults.contains("slow") ? 4_000_000 : 20_000);
        if (served.incrementAndGet() % (faults.contains("collect") ? 1 : 10) == 0)
            System.gc();
        if (!faults.contains("leak"))
            connections.add(connection);
        exchange.sendResponseHeaders(200, -1);
        exchange.close();
    }

    public static void main(String[] arguments) throws IOException {
        while (connections.offer(new Object()))
            continue;
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
        server.createContext("/", Depot::handle);
        server.setExecutor(Executors.newFixedThreadPool(8));
        server.start();
    }
}
