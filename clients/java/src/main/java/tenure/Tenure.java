package tenure;

import static java.lang.System.Logger.Level.ERROR;
import static java.lang.System.Logger.Level.WARNING;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.SocketTimeoutException;
import java.net.URI;
import java.net.URLEncoder;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import java.util.zip.CRC32;

/**
 * Locks, claims, leadership, jobs and shards from the Tenure agent in this pod. Threads can share it.
 *
 * <p>A request that the agent refuses as wrong throws {@link IllegalArgumentException}.
 */
public final class Tenure {
    // All in milliseconds.
    private static final long TIMEOUT = 60_000; // For Redis to be able to tell. It outlasts a failover.
    static final long SLACK = 5000; // For the agent to answer, beyond any time that it was told to wait.
    private static final long RESTART = 5000; // For an agent that is down to come back.
    private static final long RECONNECT = 250;
    static final long POLL = 1000; // The longest that an idle worker takes to stop.
    static final long CATCH_UP = 20; // To read renewals that arrived while this process was paused.

    private static final Set<String> LEFT_TO_OTHERS = Set.of("standby", "not_ready", "shutting_down");
    static final System.Logger LOG = System.getLogger("tenure");
    private static final ExecutorService READERS = Executors.newCachedThreadPool(daemons("tenure hold"));

    private final URI agent;

    /** For the agent at TENURE_URL, by default http://localhost:4040. */
    public Tenure() {
        this(Objects.requireNonNullElse(System.getenv("TENURE_URL"), ""));
    }

    /** For the agent at {@code url}. */
    public Tenure(String url) {
        agent = URI.create(url.isBlank() ? "http://localhost:4040" : url.strip());
        if (!"http".equals(agent.getScheme()) || agent.getHost() == null) {
            throw new IllegalArgumentException("TENURE_URL must look like http://localhost:4040");
        }
    }

    /** Whether this pod leads at this moment. False if the agent is down, or is silent for a second. */
    public boolean isLeader() {
        long asked = now();
        try {
            long left = ask("GET", "/leader", new Options(), 1000, null).number("expires_in_ms");
            return now() < asked + left;
        } catch (UnavailableException no) {
            return false;
        }
    }

    /** Each time in a cron expression, in the local zone unless {@link Options#zone} names another. */
    public static Options cron(String expression) {
        return new Options().with("cron", expression);
    }

    /** Each period. */
    public static Options every(Duration period) {
        return new Options().with("every", period);
    }

    /** One key, for {@link #once}. */
    public static Options key(String key) {
        return new Options().with("key", key);
    }

    /** How long a {@link #lock} waits for its holder. */
    public static Options waiting(Duration wait) {
        return new Options().with("wait", wait);
    }

    /** How many callers can hold a {@link #lock} at once. */
    public static Options limit(int holders) {
        return new Options().limit(holders);
    }

    /** The parameters of a call. Each method gives a copy. The agent refuses one that does not suit the call. */
    public static final class Options {
        private final Map<String, Object> values = new HashMap<>();

        Options() {}

        /** The zone of a cron expression, such as "Asia/Shanghai". */
        public Options zone(String zone) { return with("tz", zone); }

        /** For a claim: how early a call still means the coming time. */
        public Options skew(Duration skew) { return with("skew", skew); }

        /** For a claim: how long its key is remembered. By default a day. */
        public Options keep(Duration keep) { return with("keep", keep); }

        /** For a claim or a lock: how long to wait while Redis cannot tell. For a job: each attempt's limit. */
        public Options timeout(Duration timeout) { return with("timeout", timeout); }

        /** The longest stall that a lock or a run outlasts, and how long it stays taken if this pod dies. */
        public Options lease(Duration lease) { return with("lease", lease); }

        /** For a lock: how many callers can hold it at once. */
        public Options limit(int holders) { return with("limit", holders); }

        /** For a job: further attempts after a failure or an interruption. */
        public Options retries(int retries) { return with("retries", retries); }

        /** For a job: "wait" or "abandon". */
        public Options onTimeout(String action) { return with("onTimeout", action); }

        /** For a job: "latest" or "all". */
        public Options catchUp(String which) { return with("catchUp", which); }

        /** For a job: a time that can't start within this is skipped. */
        public Options startingDeadline(Duration deadline) { return with("startingDeadline", deadline); }

        /** For a job: delays each start by up to this. */
        public Options jitter(Duration jitter) { return with("jitter", jitter); }

        /** For a job: paused by configuration. */
        public Options suspend(boolean suspend) { return with("suspend", suspend); }

        /** For a job: run on the leader only. */
        public Options leaderOnly(boolean leaderOnly) { return with("leaderOnly", leaderOnly); }

        Options with(String name, Object value) {
            if (value instanceof Duration span && span.isNegative()) {
                throw new IllegalArgumentException(name + " must not be negative");
            }
            var copy = new Options();
            copy.values.putAll(values);
            copy.values.put(name, Objects.requireNonNull(value, name));
            return copy;
        }

        private Options withMillis(String name, long millis) {
            return with(name, Duration.ofMillis(millis));
        }

        private long millis(String name, long otherwise) {
            return values.get(name) instanceof Duration span ? span.toMillis() : otherwise;
        }

        private Options zoned() {
            var needsZone = values.get("cron") instanceof String cron && !cron.contains("TZ=");
            return needsZone && !values.containsKey("tz") ? zone(ZoneId.systemDefault().getId()) : this;
        }

        private String query() {
            return values.entrySet().stream()
                    .map(entry -> entry.getKey() + "=" + encode(
                            entry.getValue() instanceof Duration span ? span.toMillis() + "ms" : entry.getValue()))
                    .collect(Collectors.joining("&"));
        }
    }

    /**
     * A claim for one caller in the group, for each {@link #cron} time, {@link #every} period or {@link #key}. Empty
     * for the rest. If nobody can tell within a minute, or the thread is interrupted, it logs a warning and is empty.
     */
    public Optional<Claim> once(String name, Options occasion) {
        long timeout = occasion.millis("timeout", TIMEOUT);
        var params = occasion.zoned().withMillis("timeout", timeout);
        var key = UUID.randomUUID().toString();
        try {
            var answer = persist(0, timeout, left -> ask("POST", path("once", name), params, timeout + SLACK, key));
            return Optional.of(new Claim(name, answer));
        } catch (TakenException another) {
            return Optional.empty();
        } catch (UnavailableException error) {
            if (!LEFT_TO_OTHERS.contains(String.valueOf(error.reason()))) {
                LOG.log(WARNING, "skipping {0}: {1}", name, error.getMessage());
            }
            return Optional.empty();
        }
    }

    /** The yes from {@link #once}. */
    public final class Claim {
        private final String name;
        private final Answer answer;

        private Claim(String name, Answer answer) {
            this.name = name;
            this.answer = answer;
        }

        /** A fencing token. */
        public long token() { return answer.number("token"); }

        /** The scheduled time, for a cron claim. */
        public Optional<Instant> slot() { return Optional.ofNullable(answer.text("slot")).map(Instant::parse); }

        /** Lets another caller try, as after a failure. False if the claim has ended, or nobody can tell. */
        public boolean giveBack() {
            var params = new Options().with("token", token()).withMillis("timeout", TIMEOUT);
            try {
                report("DELETE", path("once", name), params);
                return true;
            } catch (TenureException error) {
                LOG.log(WARNING, "could not give {0} back: {1}", name, error.getMessage());
                return false;
            }
        }
    }

    /** A lease that the agent renews for this process. Its loss interrupts the thread that has it. */
    public static class Hold {
        private final Exchange exchange;
        private final Deadline deadline;
        final CompletableFuture<String> loss = new CompletableFuture<>();
        private volatile long token;
        private volatile Hold within;
        private volatile boolean isReleased;
        private Thread owner;
        private boolean mayInterrupt, hasInterrupted;

        /** For one that shares a stream, whose reader tells it of a loss. */
        private Hold(long token, Deadline deadline) {
            exchange = null;
            this.token = token;
            this.deadline = deadline;
        }

        private Hold(Exchange exchange) {
            this.exchange = exchange;
            deadline = new Deadline(exchange.sent);
            if (readLine(SLACK) != null) {
                exchange.close();
                throw new NoAnswer("the lease ended as it was granted", null);
            }
            // The task refers to this while it is held, so the garbage collector never ends the lease.
            READERS.execute(this::follow);
        }

        /** A fencing token. */
        public long token() { return token; }

        /** Throws {@link LostException} unless it is still held. Call it before each step of the work. */
        public void check() {
            if (within != null) {
                within.check();
            }
            // Past the deadline, another thread is about to find either a renewal or a loss.
            while (deadline.left() <= 0 && !loss.isDone()) {
                LockSupport.parkNanos(1_000_000);
            }
            if (loss.isDone()) {
                throw new LostException("the lease was lost: " + loss.join());
            }
        }

        /** Takes in a renewal, or says why there is none. */
        private String readLine(long limit) {
            Answer line;
            try {
                line = Answer.of(exchange.readLine(limit));
            } catch (SocketTimeoutException silence) {
                return "expired";
            } catch (IOException broken) {
                return "the agent has gone";
            }
            if (line.text("until_ms") == null) {
                return Objects.requireNonNullElse(line.text("reason"), "the agent has gone");
            }
            deadline.renew(line);
            token = line.number("token");
            return null;
        }

        private void follow() {
            String reason = null;
            try {
                while (reason == null) {
                    reason = readLine(Math.max(deadline.left(), CATCH_UP));
                }
            } finally {
                lose(Objects.requireNonNullElse(reason, "the agent's answer cannot be read"));
            }
        }

        private synchronized void lose(String reason) {
            loss.complete(reason);
            interruptIfLost();
        }

        private synchronized void interruptOnLoss() {
            owner = Thread.currentThread();
            mayInterrupt = true;
            interruptIfLost();
        }

        synchronized void interruptIfLost() {
            if (loss.isDone() && mayInterrupt && !hasInterrupted) {
                hasInterrupted = true;
                owner.interrupt();
            }
        }

        /** Takes back an interruption that the work did not see, so that it hits nothing else. */
        private synchronized void stopInterrupting() {
            if (hasInterrupted && Thread.currentThread() == owner) {
                Thread.interrupted();
            }
            mayInterrupt = hasInterrupted = false;
        }

        /** Until this, the connection stays open even after a loss, so the agent waits for the work to stop. */
        private void release() {
            stopInterrupting();
            lose("released");
            exchange.close();
            isReleased = true;
        }
    }

    /** Held until it is closed, or the process exits. */
    public static final class Lock extends Hold implements AutoCloseable {
        private Lock(Exchange exchange) {
            super(exchange);
        }

        /** Releases it. Throws {@link LostException} if it did not last. */
        @Override
        public void close() {
            try {
                if (!super.isReleased) {
                    check();
                }
            } finally {
                super.release();
            }
        }
    }

    /** Takes a lock if it is free. */
    public Lock lock(String name) throws InterruptedException {
        return lock(name, waiting(Duration.ZERO));
    }

    /**
     * Takes a lock, for use in try-with-resources on this thread.
     *
     * @throws TakenException if another caller still has it after {@link #waiting}
     * @throws UnavailableException if nobody can tell within a further minute
     * @throws IllegalArgumentException if the name is in use with another {@link #limit}
     */
    public Lock lock(String name, Options options) throws InterruptedException {
        long timeout = options.millis("timeout", TIMEOUT);
        try {
            Hold lock = persist(options.millis("wait", 0), timeout, left -> take(name, options, left, timeout));
            lock.interruptOnLoss();
            return (Lock) lock;
        } catch (NoAnswer error) {
            if (Thread.interrupted()) {
                throw new InterruptedException("while waiting for the lock " + name);
            }
            throw error;
        }
    }

    private Hold take(String name, Options options, long wait, long timeout) {
        var params = options.with("hold", true).with("guarded", true).withMillis("wait", wait);
        return fresh(new Lock(send("POST", path("locks", name), params.withMillis("timeout", timeout),
                wait + timeout + SLACK, null)));
    }

    private static Hold fresh(Hold hold) {
        if (hold.deadline.isLate()) {
            hold.release();
            throw new NoAnswer("the agent answered too late", null);
        }
        return hold;
    }

    /** One attempt at one scheduled time of a job. */
    public static final class Run extends Hold {
        private final Answer offer;

        private Run(Exchange exchange, Answer offer) {
            super(exchange);
            this.offer = offer;
        }

        /** The scheduled time. */
        public Instant scheduled() { return Instant.parse(offer.text("scheduled")); }

        /** 1, then 2 for the first retry. */
        public int attempt() { return (int) offer.number("attempt"); }

        /** The same in a retry. */
        public String idempotencyKey() { return offer.text("idempotency_key"); }
    }

    /** What a {@link Worker} does. */
    @FunctionalInterface
    public interface Work<H extends Hold> {
        /** Does the work, and stops when the thread is interrupted. */
        void run(H hold) throws Exception;
    }

    /** Defines a job, and calls {@code work} for each run that this process gets. If it throws, the run has failed. */
    public Worker job(String name, Options schedule, Work<? super Run> work) {
        var next = path("jobs", name) + "/next";
        var definition = schedule.zoned();
        var first = Answer.of(null);
        try {
            // So that a wrong definition is thrown to the caller.
            first = ask("POST", next, definition.withMillis("wait", 0), SLACK, null);
        } catch (TenureException absent) {
            // The worker says so, and asks again.
        }
        var offer = first;
        return new Worker(name, worker -> perform(name, offer, work), worker ->
                perform(name, ask("POST", next, definition.withMillis("wait", POLL), POLL + SLACK, null), work),
                null);
    }

    private void perform(String name, Answer offer, Work<? super Run> work) {
        if (offer.text("token") == null) {
            return;
        }
        var path = path("jobs", name);
        var token = new Options().with("token", offer.number("token"));
        var renewals = send("POST", path + "/renew", token.with("hold", true), offer.number("expires_in_ms"), null);
        var run = new Run(renewals, offer);
        var outcome = token.with("outcome", "succeeded");
        try {
            call(work, run);
            run.check();
        } catch (Throwable error) {
            LOG.log(ERROR, "job " + name + " failed", error);
            outcome = token.with("outcome", "failed").with("detail", String.format("%.200s", error));
        }
        try {
            report("POST", path + "/finish", outcome);
        } catch (TakenException ended) {
            // The run has ended in another way.
        } finally {
            // The agent takes a connection that closes before the report as an interruption.
            ((Hold) run).release();
        }
    }

    static <H extends Hold> void call(Work<? super H> work, H given) throws Exception {
        Hold hold = given;
        try {
            hold.interruptOnLoss();
            hold.check();
            work.run(given);
        } finally {
            hold.stopInterrupting();
            // The thread is the worker's own, and the work may have interrupted it too.
            Thread.interrupted();
        }
    }

    /**
     * Calls {@code work} each time that this pod comes to lead, and again after it throws. It also holds the lock
     * {@code name}, so only one of the pod's processes is called.
     */
    public Worker whileLeading(String name, Work<Hold> work) {
        return new Worker(name, worker -> {}, worker -> {
            Hold term;
            try {
                term = fresh(new Hold(send("POST", "/leader/hold", new Options(), POLL, null)));
            } catch (NoAnswer error) {
                if (error.getCause() instanceof SocketTimeoutException) {
                    return;
                }
                throw error;
            }
            try {
                worker.lead(term);
                lead(name, term, take(name, new Options(), 0, POLL), work);
            } catch (TakenException another) {
                // Another process has the work, or the last leader's is still stopping.
            } finally {
                term.release();
            }
            await(worker.closing, POLL);
        }, null);
    }

    private static void lead(String name, Hold term, Hold lock, Work<Hold> work) {
        lock.within = term;
        term.loss.thenAccept(lock::lose);
        try {
            call(work, lock);
            lock.loss.join();
        } catch (Throwable error) {
            if (!lock.loss.isDone() && !(error instanceof LostException)) {
                LOG.log(ERROR, name + " failed while leading", error);
            }
        } finally {
            lock.release();
        }
    }

    /** One shard while this process owns it. */
    public static final class Shard extends Hold {
        /** Done once no work is on this number, under this token or an earlier one. */
        final CompletableFuture<Void> stopped = new CompletableFuture<>();
        private final int number;

        Shard(int number, long token, Deadline deadline) {
            super(token, deadline);
            this.number = number;
        }

        /** From 0 to the set's count, less one. */
        public int number() { return number; }
    }

    /**
     * Calls {@code work} in a thread for each shard that this process owns, of the set's {@code count}. The thread is
     * interrupted when the shard must move. If the work ends sooner, it is called again.
     */
    public Worker shards(String name, int count, Work<? super Shard> work) {
        var caller = new ShardCaller(this, name, count, work);
        Turn next = worker -> caller.follow(caller.connect());
        try {
            // So that a wrong name or count is thrown to the caller.
            var first = caller.connect();
            return new Worker(name, worker -> caller.follow(first), next, caller);
        } catch (TenureException absent) {
            return new Worker(name, next, next, caller);
        }
    }

    /** The shard, of {@code count}, that {@code key} belongs to. Every Tenure client gives the same. */
    public static int shardOf(String key, int count) {
        if (!UTF_8.newEncoder().canEncode(key)) {
            throw new IllegalArgumentException("the key must be a well-formed string");
        }
        if (count < 1) {
            throw new IllegalArgumentException("count must be at least 1");
        }
        var crc = new CRC32();
        crc.update(key.getBytes(UTF_8));
        return (int) (crc.getValue() % count);
    }

    /** A thread that works until it is closed. Spring closes one that is a bean. */
    public static final class Worker implements AutoCloseable {
        private final CountDownLatch closing = new CountDownLatch(1);
        private final CompletableFuture<Void> ended = new CompletableFuture<>();
        private final Thread thread;
        private final ShardCaller shards; // Null unless it works on shards.
        private Hold term;

        private Worker(String name, Turn first, Turn next, ShardCaller shards) {
            this.shards = shards;
            thread = new Thread(() -> work(name, first, next), "tenure " + name);
            thread.setDaemon(false);
            thread.start();
        }

        private void work(String name, Turn first, Turn next) {
            try {
                String complaint = null;
                for (var turn = first; turn == first || closing.getCount() > 0; turn = next) {
                    try {
                        turn.take(this);
                        complaint = null;
                    } catch (TenureException error) {
                        if (!error.getMessage().equals(complaint)) {
                            LOG.log(WARNING, "{0} is waiting: {1}", name, error.getMessage());
                        }
                        complaint = error.getMessage();
                        await(closing, RECONNECT);
                    }
                }
            } finally {
                if (shards != null) {
                    shards.stop().join();
                }
                ended.complete(null);
            }
        }

        private synchronized void lead(Hold next) {
            term = next;
            if (term != null && closing.getCount() == 0) {
                term.lose("this process is stopping");
            }
        }

        /** Takes no more runs. Waits for an open one to finish, or for the leader's or the shards' work to stop. */
        @Override
        public void close() {
            synchronized (this) {
                closing.countDown();
                lead(term);
            }
            if (shards != null) {
                shards.stop();
            }
            if (Thread.currentThread() != thread && (shards == null || !shards.isInWork())) {
                ended.join();
            }
        }
    }

    private interface Turn {
        void take(Worker worker);
    }

    /** The base of this client's exceptions. */
    public static class TenureException extends RuntimeException {
        private static final long serialVersionUID = 1;

        private TenureException(String message, Throwable cause) {
            super(message, cause);
        }
    }

    /** Another caller has the lock. */
    public static final class TakenException extends TenureException {
        private static final long serialVersionUID = 1;
        private final String holder;

        private TakenException(String message, String holder) {
            super(holder == null ? message : holder + " has it", null);
            this.holder = holder;
        }

        /** The agent of that caller. */
        public String holder() { return holder; }
    }

    /** Nobody can tell, as the agent or Redis is away. */
    public static class UnavailableException extends TenureException {
        private static final long serialVersionUID = 1;
        private final String reason;

        private UnavailableException(String message, String reason, Throwable cause) {
            super(message, cause);
            this.reason = reason;
        }

        /** The agent's, or null if it gave none. */
        public String reason() { return reason; }
    }

    /** The lock, the run, the shard or the leadership is no longer held, so the work must stop. */
    public static final class LostException extends TenureException {
        private static final long serialVersionUID = 1;

        private LostException(String message) {
            super(message, null);
        }
    }

    /** It is worth asking again. */
    static final class NoAnswer extends UnavailableException {
        private static final long serialVersionUID = 1;

        NoAnswer(String message, Throwable cause) {
            super(message, null, cause);
        }
    }

    private interface Attempt<T> {
        T make(long waitLeft);
    }

    /** Rides out a restart of the agent. An interruption ends it, and stays set. */
    private static <T> T persist(long wait, long timeout, Attempt<T> attempt) {
        long waitEnds = now() + wait;
        long giveUp = Long.MAX_VALUE;
        while (true) {
            try {
                return attempt.make(Math.max(waitEnds - now(), 0));
            } catch (NoAnswer error) {
                giveUp = Math.min(giveUp, Math.min(Math.max(waitEnds, now() + RESTART), waitEnds + timeout));
                if (now() >= giveUp || Thread.currentThread().isInterrupted()) {
                    throw error;
                }
                LockSupport.parkNanos(RECONNECT * 1_000_000);
            }
        }
    }

    /** Tells the agent of an end, even if an interruption caused it. */
    private void report(String method, String path, Options params) {
        boolean wasInterrupted = Thread.interrupted();
        try {
            persist(0, TIMEOUT, left -> ask(method, path, params, TIMEOUT + SLACK, null));
        } finally {
            if (wasInterrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    Answer ask(String method, String path, Options params, long limit, String key) {
        try (var exchange = send(method, path, params, limit, key)) {
            return exchange.body();
        }
    }

    /** Returns once the agent has begun to answer yes. */
    Exchange send(String method, String path, Options params, long limit, String key) {
        var request = method + " " + path + "?" + params.query() + " HTTP/1.0\r\nHost: " + agent.getRawAuthority()
                + (key == null ? "" : "\r\nIdempotency-Key: " + key) + "\r\nContent-Length: 0\r\n\r\n";
        var exchange = new Exchange(agent, request, limit);
        if (exchange.status < 300) {
            return exchange;
        }
        try (exchange) {
            var answer = exchange.body();
            var message = Objects.requireNonNullElse(answer.text("error"), "the agent answered " + exchange.status);
            if (exchange.status == 409) {
                throw new TakenException(message, answer.text("holder"));
            }
            throw exchange.status < 500
                    ? new IllegalArgumentException(message)
                    : new UnavailableException(message, answer.text("reason"), null);
        }
    }

    static String path(String kind, String name) {
        return "/" + kind + "/" + encode(name);
    }

    private static String encode(Object text) {
        return URLEncoder.encode(text.toString(), UTF_8).replace("+", "%20");
    }

    private static void await(CountDownLatch latch, long millis) {
        try {
            latch.await(millis, TimeUnit.MILLISECONDS);
        } catch (InterruptedException stray) {
            // Only this client's own threads wait here, and they are stopped by the latch.
        }
    }

    static ThreadFactory daemons(String name) {
        return task -> {
            var thread = new Thread(task, name);
            thread.setDaemon(true);
            return thread;
        };
    }

    static long now() {
        return Math.floorDiv(System.nanoTime(), 1_000_000);
    }
}
