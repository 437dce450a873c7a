// Has a thread for each kind of frame that takes care to walk or to name.

import java.util.concurrent.locks.LockSupport;

public class Frames {
    static Shape shape = new Shape();
    static long sink;

    static class Shape {
        int corners() {
            return 0;
        }
    }

    static class Square extends Shape {
        @Override
        int corners() {
            return 4;
        }
    }

    static void inlinedSleep(long nanoseconds) {
        LockSupport.parkNanos(nanoseconds);
    }

    static void voided(long nanoseconds) {
        inlinedSleep(nanoseconds);
        sink += shape.corners();
    }

    // It falls asleep in compiled code, which the loading of Square then voids.
    static void sleepDeoptimized() {
        for (int i = 0; i < 20000; i++)
            voided(i % 100 == 0 ? 1 : 0);
        System.out.println("compiled");
        while (true)
            voided(Long.MAX_VALUE);
    }

    // Native code runs a class's initializer.
    static class Stalled {
        static {
            for (int i = 0; i < 1000; i++)
                LockSupport.park();
        }
    }

    static void recurse(int depth) {
        while (depth == 0)
            LockSupport.park();
        recurse(depth - 1);
    }

    static long inlinedHash(long number, long rounds) {
        for (long i = 0; i < rounds; i++)
            number = number * 31 + (number >>> 7);
        return number;
    }

    static void hashAll() {
        sink = inlinedHash(sink | 1, 5000);
    }

    public static void main(String[] arguments) throws Exception {
        Thread sleeper = new Thread(Frames::sleepDeoptimized);
        sleeper.start();
        new Thread(() -> new Stalled()).start();
        new Thread(() -> recurse(2000)).start();
        System.in.read();
        while (sleeper.getState() != Thread.State.TIMED_WAITING)
            Thread.sleep(10);
        Class.forName("Frames$Square").getDeclaredConstructor().newInstance();
        while (true) {
            for (int i = 0; i < 1000; i++)
                hashAll();
            Thread.sleep(40);
        }
    }
}
