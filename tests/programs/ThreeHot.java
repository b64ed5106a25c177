// Three methods with 4, 2 and 1 parts of the work. None is inlined, as each is called once.
public class ThreeHot {
    static long heavy(int n) { long s = 0; for (int i = 0; i < n; i++) s = (s + i * 7L) % 1009; return s; }
    static long middling(int n) { long s = 0; for (int i = 0; i < n; i++) s = (s + i * 5L) % 1013; return s; }
    static long light(int n) { long s = 0; for (int i = 0; i < n; i++) s = (s + i * 3L) % 1019; return s; }

    static void say(boolean waits) throws java.io.IOException {
        System.out.println(ProcessHandle.current().pid());
        if (waits) System.in.read();
    }

    // With an argument, it waits for a line before and after its work.
    public static void main(String[] arguments) throws java.io.IOException {
        if (arguments.length > 0) say(true);
        if (heavy(160_000_000) + middling(80_000_000) + light(40_000_000) >= 0) say(arguments.length > 0);
    }
}
