package tenure;

import static java.lang.System.Logger.Level.ERROR;
import static java.lang.System.Logger.Level.WARNING;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.joining;
import static java.util.stream.Collectors.mapping;
import static tenure.Tenure.CATCH_UP;
import static tenure.Tenure.LOG;
import static tenure.Tenure.POLL;
import static tenure.Tenure.SLACK;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.regex.Pattern;
import tenure.Tenure.NoAnswer;
import tenure.Tenure.Options;
import tenure.Tenure.Shard;
import tenure.Tenure.TenureException;
import tenure.Tenure.Work;

/**
 * This process's part in one set. Reading, timing, starting, interrupting and confirming have a thread each, as with
 * thousands of shards the last three take long enough to miss a renewal.
 */
final class ShardCaller {
    private static final int MOST_CONFIRMED = 500; // Shards in one request.
    private static final Pattern LIST = Pattern.compile("\"shards\":\\[([^\\]]*+)\\]");
    private static final Pattern ENTRY = Pattern.compile("\\{[^}]*+\\}");

    private final Tenure agent;
    private final String name, path;
    private final int count;
    private final Work<? super Shard> work;
    private final ScheduledExecutorService timer, starter, interrupter, confirmer;
    private final List<ScheduledExecutorService> executors;
    private final BlockingQueue<Shard> unconfirmed = new LinkedBlockingQueue<>();
    private final AtomicBoolean hasReturned = new AtomicBoolean();
    private final ThreadLocal<Boolean> isInWork = ThreadLocal.withInitial(() -> false);
    private String refusal;

    // Guarded by this.
    private final Map<Integer, Shard> owned = new HashMap<>();
    private final Map<Integer, Shard> latest = new HashMap<>(); // Owned or not.
    private Exchange exchange;
    private Deadline deadline;
    private CompletableFuture<Void> stop;

    ShardCaller(Tenure agent, String name, int count, Work<? super Shard> work) {
        this.agent = agent;
        this.name = name;
        this.count = count;
        this.work = work;
        path = Tenure.path("shards", name);
        timer = oneThread(name);
        starter = oneThread(name);
        interrupter = oneThread(name);
        confirmer = oneThread(name);
        executors = List.of(timer, starter, interrupter, confirmer);
    }

    private static ScheduledExecutorService oneThread(String name) {
        // After the stop, there is nothing left for a task to do.
        var late = new ThreadPoolExecutor.DiscardPolicy();
        return new ScheduledThreadPoolExecutor(1, Tenure.daemons("tenure " + name), late);
    }

    Exchange connect() {
        var opened = agent.send("POST", path, new Options().with("count", count).with("hold", true), SLACK, null);
        // Starts their threads now, as the shards' own may later use up the process's allowance.
        executors.forEach(executor -> executor.execute(() -> {}));
        return opened;
    }

    /** Reads one stream until it breaks, or until all of the work has returned after a stop. */
    void follow(Exchange opened) {
        try (opened) {
            if (adopt(opened)) {
                while (true) {
                    take(opened.readLine(Long.MAX_VALUE));
                }
            }
        } catch (IOException broken) {
            if (!isStopping()) {
                throw new NoAnswer("the agent has gone", broken);
            }
        } finally {
            loseAll("the agent has gone");
        }
    }

    private synchronized boolean adopt(Exchange opened) {
        exchange = opened;
        deadline = new Deadline(opened.sent);
        return !isStopping();
    }

    private void take(String json) throws IOException {
        var list = LIST.matcher(json);
        if (!list.find() || !json.endsWith("}")) {
            throw new IOException("a line broke off");
        }
        var tokens = new HashMap<Integer, Long>();
        for (var entries = ENTRY.matcher(list.group(1)); entries.find(); ) {
            var entry = Answer.of(entries.group());
            tokens.put((int) entry.number("shard"), entry.number("token"));
        }
        var line = Answer.of(list.replaceFirst(""));
        if (line.text("error") != null && !line.text("error").equals(refusal)) {
            LOG.log(WARNING, "{0} is waiting: {1}", name, line.text("error"));
        }
        refusal = line.text("error");
        take(line, tokens);
    }

    private synchronized void take(Answer line, Map<Integer, Long> tokens) {
        // First, as the line's deadline is not for these.
        for (var shard : List.copyOf(owned.values())) {
            if (tokens.getOrDefault(shard.number(), 0L) != shard.token()) {
                giveUp(shard);
            }
        }
        if (tokens.isEmpty()) {
            return;
        }
        boolean isFirst = !deadline.wasRenewed();
        deadline.renew(line);
        if (isFirst && deadline.isLate()) {
            throw new NoAnswer("the agent answered too late", null);
        }
        timer.schedule(() -> timer.schedule(this::expire, CATCH_UP, MILLISECONDS), deadline.left(), MILLISECONDS);
        if (deadline.left() > 0) {
            tokens.keySet().removeAll(owned.keySet());
            tokens.forEach((number, token) -> own(new Shard(number, token, deadline)));
        }
    }

    private void own(Shard shard) {
        owned.put(shard.number(), shard);
        var previous = latest.put(shard.number(), shard);
        var turn = previous == null ? CompletableFuture.completedFuture(null) : previous.stopped;
        turn.thenRunAsync(() -> start(shard), starter);
    }

    private void giveUp(Shard shard) {
        owned.remove(shard.number());
        lose(shard, "the shard is moving");
        shard.stopped.thenRun(() -> {
            unconfirmed.add(shard);
            confirmer.execute(this::confirm);
        });
    }

    private void lose(Shard shard, String reason) {
        shard.loss.complete(reason);
        interrupter.execute(shard::interruptIfLost);
    }

    private synchronized void expire() {
        if (!owned.isEmpty() && deadline.left() <= 0) {
            loseAll("expired");
            LOG.log(WARNING, "{0} is waiting: its shards were not renewed in time", name);
        }
    }

    /** Confirms none, so a later line may list one again under the same token. */
    private synchronized void loseAll(String reason) {
        owned.values().forEach(shard -> lose(shard, reason));
        owned.clear();
    }

    /** Cancels the work. The stream is closed, and the result done, once all of it has returned. */
    synchronized CompletableFuture<Void> stop() {
        if (stop == null) {
            owned.values().forEach(shard -> lose(shard, "this process is stopping"));
            var stops = latest.values().stream().map(shard -> shard.stopped).toArray(CompletableFuture<?>[]::new);
            var last = exchange;
            stop = CompletableFuture.allOf(stops).thenRun(() -> {
                if (last != null) {
                    last.close();
                }
                executors.forEach(ScheduledExecutorService::shutdownNow);
            });
        }
        return stop;
    }

    private synchronized boolean isStopping() { return stop != null; }

    /** Whether the current thread is a shard's, which must not wait for the stop. */
    boolean isInWork() { return isInWork.get(); }

    private void start(Shard shard) {
        if (shard.loss.isDone() || isStopping()) {
            shard.stopped.complete(null);
            return;
        }
        try {
            Tenure.daemons("tenure " + name + " " + shard.number()).newThread(() -> keepWorking(shard)).start();
        } catch (OutOfMemoryError noThread) {
            LOG.log(ERROR, name + " cannot start shard " + shard.number() + ": " + noThread.getMessage());
            starter.schedule(() -> start(shard), POLL, MILLISECONDS);
        }
    }

    private void keepWorking(Shard shard) {
        isInWork.set(true);
        try {
            while (!shard.loss.isDone()) {
                call(shard);
                try {
                    shard.loss.get(POLL, MILLISECONDS);
                } catch (TimeoutException | InterruptedException | ExecutionException stillOwned) {
                    // The pause is over.
                }
            }
        } finally {
            shard.stopped.complete(null);
        }
    }

    private void call(Shard shard) {
        try {
            Tenure.call(work, shard);
            if (!shard.loss.isDone() && !hasReturned.getAndSet(true)) {
                LOG.log(WARNING, name + " returned while it owns shard " + shard.number() + ", so it is called again");
            }
        } catch (Throwable error) {
            if (!shard.loss.isDone()) {
                LOG.log(ERROR, name + " failed on shard " + shard.number(), error);
            }
        }
    }

    private void confirm() {
        var batch = new ArrayList<Shard>();
        unconfirmed.drainTo(batch, MOST_CONFIRMED);
        var listed = mapping((Shard shard) -> String.valueOf(shard.number()), joining(","));
        batch.stream().collect(groupingBy(Shard::token, listed)).forEach((token, numbers) -> {
            try {
                agent.ask("DELETE", path, new Options().with("token", token).with("shards", numbers), SLACK, null);
            } catch (TenureException absent) {
                // A shard that is not confirmed moves at its deadline.
            }
        });
    }
}
