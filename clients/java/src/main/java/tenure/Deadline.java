package tenure;

import static tenure.Tenure.now;

/** When work must stop, by this process's clock, unless a stream's next line gives more time. */
final class Deadline {
    private final long sent;
    private volatile long at, longest;

    Deadline(long sent) {
        this.sent = sent;
        at = sent;
    }

    void renew(Answer line) {
        long left = line.number("expires_in_ms");
        // The first bound holds however late the line is read; the second, however clocks drift.
        long expiry = Math.min(sent + line.number("until_ms"), now() + left);
        longest = Math.max(longest, left);
        // The last tenth is for the work to stop in.
        at = expiry - longest / 10;
    }

    long left() { return at - now(); }

    boolean wasRenewed() { return longest > 0; }

    /** An agent that was slow to read the request would make every deadline seem that much earlier. */
    boolean isLate() { return left() < longest * 2 / 3; }
}
