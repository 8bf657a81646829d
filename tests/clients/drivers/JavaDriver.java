import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.ref.WeakReference;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import tenure.Tenure;

/** Obeys the commands that tests/clients/driver.py lists, through the Java client. */
final class JavaDriver {
    private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);
    private static final BlockingQueue<String> ORDERS = new LinkedBlockingQueue<>();
    private static final List<Tenure.Worker> WORKERS = new CopyOnWriteArrayList<>();
    /** Weak, so that only the client keeps a lease from the garbage collector. */
    private static volatile WeakReference<Tenure.Hold> current;
    private static volatile Tenure.Claim claim;

    private static void say(Object... words) {
        OUT.println(Arrays.stream(words).map(String::valueOf).collect(Collectors.joining("\t")));
    }

    private static void announce(Tenure.Hold hold) {
        current = new WeakReference<>(hold);
        if (hold instanceof Tenure.Run run) {
            say("started", run.token(), run.attempt(), run.scheduled().getEpochSecond(), run.idempotencyKey());
        } else {
            say("started", hold.token());
        }
    }

    private static void work(Tenure.Hold hold) throws InterruptedException, IOException {
        announce(hold);
        String order;
        try {
            order = ORDERS.take();
        } catch (InterruptedException loss) {
            say("cancelled");
            order = ORDERS.take();
            Thread.currentThread().interrupt();
        }
        if (order.equals("fail")) {
            throw new IOException("out of paper & ink \u2702");
        }
    }

    private static void note(String folder, String event, Tenure.Shard shard) throws IOException {
        var line = event + " " + shard.number() + " " + shard.token() + " " + ProcessHandle.current().pid() + "\n";
        try (var journal = new FileOutputStream(new File(folder, "journal"), true)) {
            journal.write(line.getBytes(UTF_8));
        }
    }

    private static void shardWork(String folder, Tenure.Shard shard) throws InterruptedException, IOException {
        Predicate<String> isTold = what -> new File(folder, what + "-" + shard.number()).exists();
        note(folder, "started", shard);
        try {
            if (isTold.test("fail")) {
                throw new IOException("out of paper & ink \u2702");
            } else if (!isTold.test("return")) {
                Thread.sleep(3_600_000);
            }
        } catch (InterruptedException cancellation) {
            try {
                shard.check();
            } catch (Tenure.LostException lost) {
                note(folder, "cancelled", shard);
            }
            while (isTold.test("slow")) {
                Thread.sleep(10);
            }
            throw cancellation;
        } finally {
            note(folder, "ended", shard);
        }
    }

    private static Tenure.Options options(Map<String, String> given) {
        var options = given.containsKey("cron") ? Tenure.cron(given.get("cron"))
                : given.containsKey("key") ? Tenure.key(given.get("key"))
                : given.containsKey("every") ? Tenure.every(span(given.get("every")))
                : Tenure.waiting(span(given.getOrDefault("wait", "0")));
        for (var option : given.entrySet()) {
            options = switch (option.getKey()) {
                case "tz" -> options.zone(option.getValue());
                case "keep" -> options.keep(span(option.getValue()));
                case "lease" -> options.lease(span(option.getValue()));
                case "timeout" -> options.timeout(span(option.getValue()));
                case "limit" -> options.limit(Integer.parseInt(option.getValue()));
                case "retries" -> options.retries(Integer.parseInt(option.getValue()));
                default -> options;
            };
        }
        return options;
    }

    private static Duration span(String millis) {
        return Duration.ofMillis(Long.parseLong(millis));
    }

    private static void obey(String verb, String name, Map<String, String> given)
            throws InterruptedException, IOException {
        var tenure = new Tenure();
        switch (verb) {
            case "leader" -> say(tenure.isLeader() ? "yes" : "no");
            case "once" -> tenure.once(name, options(given)).ifPresentOrElse(won -> {
                claim = won;
                say("claimed", won.token(), won.slot().orElse(Instant.EPOCH).getEpochSecond());
            }, () -> say("no"));
            case "give_back" -> say(claim.giveBack() ? "yes" : "no");
            case "lock" -> {
                try (var lock = tenure.lock(name, options(given))) {
                    work(lock);
                }
                say("released");
            }
            case "drop" -> announce(tenure.lock(name));
            case "cycle" -> {
                long began = System.nanoTime();
                for (int cycle = 0; cycle < Integer.parseInt(given.get("count")); cycle++) {
                    tenure.lock(name, options(given)).close();
                }
                say("cycled", (System.nanoTime() - began) / 1e9);
            }
            case "claims" -> {
                long began = System.nanoTime();
                for (int key = 0; key < Integer.parseInt(given.get("count")); key++) {
                    tenure.once(name, Tenure.key(String.valueOf(key))).orElseThrow();
                }
                say("cycled", (System.nanoTime() - began) / 1e9);
            }
            case "check" -> {
                current.get().check();
                say("held");
            }
            case "gc" -> {
                System.gc();
                say("collected");
            }
            case "job" -> {
                synchronized (WORKERS) {
                    WORKERS.add(tenure.job(name, options(given), JavaDriver::work));
                }
            }
            case "lead" -> WORKERS.add(tenure.whileLeading(name, JavaDriver::work));
            case "shards" -> {
                int count = Integer.parseInt(given.get("count"));
                synchronized (WORKERS) {
                    WORKERS.add(tenure.shards(name, count, shard -> shardWork(given.get("folder"), shard)));
                }
            }
            case "shard_of" -> say("shard", Tenure.shardOf(name, Integer.parseInt(given.get("count"))));
            case "stop" -> {
                synchronized (WORKERS) {
                    WORKERS.forEach(Tenure.Worker::close);
                }
                say("stopped");
            }
            default -> ORDERS.add(verb);
        }
    }

    private static void answer(String line) {
        var words = line.split("\t", -1);
        var given = new HashMap<String, String>();
        Arrays.stream(words).skip(2).map(pair -> pair.split("=", 2)).forEach(pair -> given.put(pair[0], pair[1]));
        try {
            obey(words[0], words[1], given);
        } catch (Tenure.TakenException error) {
            say("taken", error.holder());
        } catch (Tenure.UnavailableException error) {
            say("unavailable");
        } catch (Tenure.LostException error) {
            say(Thread.interrupted() ? "still interrupted" : "lost");
        } catch (IllegalArgumentException error) {
            say("invalid", error.getMessage());
        } catch (IOException | InterruptedException error) {
            say("failed");
        }
    }

    public static void main(String[] args) {
        say("ready");
        new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines()
                .forEach(line -> new Thread(() -> answer(line)).start());
    }
}
