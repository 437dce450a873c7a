// A servlet in Tomcat. Takes a port and a directory.

import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.Arrays;
import java.util.Random;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;

public class Store extends HttpServlet {
    static final String[] PRODUCTS = new Random(1).longs(200).mapToObj(Long::toHexString).toArray(String[]::new);

    static int distance(String a, String b) {
        int[] row = new int[b.length() + 1];
        for (int i = 1; i <= a.length(); i++) {
            int diagonal = row[0];
            row[0] = i;
            for (int j = 1; j <= b.length(); j++) {
                int changed = diagonal + (a.charAt(i - 1) == b.charAt(j - 1) ? 0 : 1);
                diagonal = row[j];
                row[j] = Math.min(changed, Math.min(row[j], row[j - 1]) + 1);
            }
        }
        return row[b.length()];
    }

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
        String[] sorted = PRODUCTS.clone();
        Arrays.sort(sorted);
        for (String product : sorted)
            response.getWriter().println(product + " " + distance(product, request.getParameter("q")));
    }

    public static void main(String[] arguments) throws Exception {
        Tomcat tomcat = new Tomcat();
        tomcat.setBaseDir(arguments[1]);
        tomcat.setPort(Integer.parseInt(arguments[0]));
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        Context context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "store", new Store()).addMapping("/");
        tomcat.start();
        tomcat.getServer().await();
    }
}
