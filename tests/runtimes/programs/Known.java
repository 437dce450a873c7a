// Spends known times in three methods, and sleeps known times in two. After each round it prints the
// time and the totals that it has measured.
//
// With the argument `allocate` it makes garbage all the while, and never sleeps. Once the file that the
// property `deoptimize` names is there, it loads a subclass, which voids the compiled code.

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.ThreadLocalRandom;

public class Known {
    static final String[] NAMES = {"parse", "render", "compress", "awaitReply", "awaitDisk"};
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static final long[] totals = new long[NAMES.length];
    static final Object[] kept = new Object[20000];
    static boolean allocates;
    static Mixer mixer = new Mixer();
    static long sink;

    static class Mixer {
        long mix(long number) {
            return number * 31 + (number >>> 7);
        }
    }

    static class OtherMixer extends Mixer {
        @Override
        long mix(long number) {
            return number * 37 + (number >>> 5);
        }
    }

    static long about(long milliseconds) {
        return (long) (milliseconds * 1e6 * ThreadLocalRandom.current().nextDouble(0.5, 1.5));
    }

    static void work() {
        for (int i = 0; i < kept.length; i++) {
            sink = mixer.mix(sink + i);
            if (allocates)
                kept[i] = new long[8];
        }
    }

    static void burn(int index, long milliseconds) {
        long start = THREADS.getCurrentThreadCpuTime();
        long end = start + about(milliseconds);
        while (THREADS.getCurrentThreadCpuTime() < end)
            work();
        totals[index] += THREADS.getCurrentThreadCpuTime() - start;
    }

    static long waitedForCpu() throws Exception {
        return Long.parseLong(Files.readString(Path.of("/proc/thread-self/schedstat")).split(" ")[1]);
    }

    // It stands still while the thread waits for a CPU, which it may do between any two readings.
    static long ownClock() throws Exception {
        while (true) {
            long waited = waitedForCpu(), now = System.nanoTime();
            if (waited == waitedForCpu())
                return now - waited;
        }
    }

    static void rest(int index, long milliseconds) throws Exception {
        long start = ownClock();
        Thread.sleep(about(milliseconds) / 1_000_000);
        totals[index] += ownClock() - start;
    }

    static void parse() {
        burn(0, 50);
    }

    static void render() {
        burn(1, 30);
    }

    static void compress() {
        burn(2, 20);
    }

    static void awaitReply() throws Exception {
        rest(3, 60);
    }

    static void awaitDisk() throws Exception {
        rest(4, 20);
    }

    public static void main(String[] arguments) throws Exception {
        allocates = List.of(arguments).contains("allocate");
        Path trigger = Path.of(System.getProperty("deoptimize", "/nonexistent"));
        while (true) {
            if (Files.deleteIfExists(trigger))
                mixer = (Mixer) Class.forName("Known$OtherMixer").getDeclaredConstructor().newInstance();
            parse();
            if (!allocates)
                awaitReply();
            render();
            if (!allocates)
                awaitDisk();
            compress();
            StringJoiner line = new StringJoiner(", ", "[" + System.currentTimeMillis() / 1e3 + ", {", "}]");
            for (int i = 0; i < NAMES.length; i++)
                line.add("\"Known." + NAMES[i] + "\": " + totals[i]);
            System.out.println(line);
        }
    }
}
