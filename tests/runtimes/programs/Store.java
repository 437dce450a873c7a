// A servlet in Tomcat. Takes a port and a directory. GET /judge?since=MILLISECONDS has JFR's samples
// from then on, each as a line with the innermost method first.

import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.Random;
import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordedEvent;
import jdk.jfr.consumer.RecordedFrame;
import jdk.jfr.consumer.RecordingFile;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;

public class Store extends HttpServlet {
    static final String[] PRODUCTS = new Random(1).longs(200).mapToObj(Long::toHexString).toArray(String[]::new);

    // It takes arrays, since an inlined String.charAt is its caller's time for us, and its own for JFR.
    static int distance(char[] a, char[] b) {
        int[] row = new int[b.length + 1];
        for (int i = 1; i <= a.length; i++) {
            int diagonal = row[0];
            row[0] = i;
            for (int j = 1; j <= b.length; j++) {
                int changed = diagonal + (a[i - 1] == b[j - 1] ? 0 : 1);
                diagonal = row[j];
                row[j] = Math.min(changed, Math.min(row[j], row[j - 1]) + 1);
            }
        }
        return row[b.length];
    }

    static int overlap(char[] a, char[] b) {
        int[] row = new int[b.length + 1];
        for (char letter : a) {
            for (int j = 1, diagonal = 0; j <= b.length; j++) {
                int matched = diagonal + (letter == b[j - 1] ? 1 : 0);
                diagonal = row[j];
                row[j] = Math.max(matched, Math.max(row[j], row[j - 1]));
            }
        }
        return row[b.length];
    }

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
        String[] sorted = PRODUCTS.clone();
        Arrays.sort(sorted);
        char[] query = request.getParameter("q").toCharArray();
        for (String product : sorted) {
            char[] letters = product.toCharArray();
            response.getWriter().println(product + " " + (distance(letters, query) - overlap(letters, query)));
        }
    }

    static class Judge extends HttpServlet {
        final Path file;
        final Recording recording = new Recording();

        Judge(Path file) {
            this.file = file;
            recording.enable("jdk.ExecutionSample").withPeriod(Duration.ofMillis(1));
            recording.start();
        }

        @Override
        protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
            long since = Long.parseLong(request.getParameter("since"));
            recording.dump(file);
            StringBuilder text = new StringBuilder();
            for (RecordedEvent sample : RecordingFile.readAllEvents(file)) {
                if (sample.getStartTime().toEpochMilli() < since || sample.getStackTrace() == null)
                    continue;
                for (RecordedFrame frame : sample.getStackTrace().getFrames())
                    text.append(frame.getMethod().getType().getName()).append('.')
                        .append(frame.getMethod().getName()).append(' ');
                text.append('\n');
            }
            response.getOutputStream().write(text.toString().getBytes());
        }
    }

    public static void main(String[] arguments) throws Exception {
        Tomcat tomcat = new Tomcat();
        tomcat.setBaseDir(arguments[1]);
        tomcat.setPort(Integer.parseInt(arguments[0]));
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        Context context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "store", new Store()).addMapping("/");
        Tomcat.addServlet(context, "judge", new Judge(Path.of(arguments[1], "judge.jfr"))).addMapping("/judge");
        tomcat.start();
        tomcat.getServer().await();
    }
}
