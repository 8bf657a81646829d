package tenure

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"
)

// JobOptions needs one of Cron and Every. A field that is left out gets the agent's default.
type JobOptions struct {
	Cron             string
	TZ               string // By default the local zone.
	Every            time.Duration
	Retries          int
	Timeout          time.Duration
	OnTimeout        string // "wait" or "abandon"
	CatchUp          string // "latest" or "all"
	StartingDeadline time.Duration
	Jitter           time.Duration
	Lease            time.Duration
	Suspend          bool
	LeaderOnly       bool
}

// Run is one attempt at one scheduled time of a job.
type Run struct {
	*Hold
	Scheduled      time.Time
	Attempt        int    // 1, then 2 for the first retry.
	IdempotencyKey string // The same in a retry.
}

// Job defines a job, and calls work for each run that this process gets. An error or a panic fails the run.
// Once ctx is done it lets an open run finish, and returns nil. Its only error is ErrInvalid, which is also logged.
func Job(ctx context.Context, name string, options JobOptions, work func(context.Context, *Run) error) error {
	path, lasting := pathOf("jobs", name), context.WithoutCancel(ctx)
	return repeat(ctx, name, func() error {
		zone, err := zoneFor(options.Cron, options.TZ)
		if err != nil {
			return err
		}
		next := request{method: "POST", path: path + "/next", limit: poll + slack, params: params{
			"cron": options.Cron, "timeZone": zone, "every": options.Every, "retries": options.Retries,
			"timeout": options.Timeout, "onTimeout": options.OnTimeout, "catchUp": options.CatchUp,
			"startingDeadline": options.StartingDeadline, "jitter": options.Jitter, "lease": options.Lease,
			"suspend": options.Suspend, "leaderOnly": options.LeaderOnly, "wait": poll,
		}}
		// It is never cancelled, as a run that was on its way would be lost.
		offer, err := next.ask(lasting)
		if err != nil || offer.Token == 0 {
			return err
		}
		return perform(lasting, name, offer, work)
	})
}

func perform(ctx context.Context, name string, offer answer, work func(context.Context, *Run) error) error {
	path := pathOf("jobs", name)
	renew := request{path: path + "/renew", params: params{"token": offer.Token, "hold": true}}
	renew.limit = offer.ExpiresIn.duration()
	hold, err := renew.hold(ctx)
	if err != nil {
		return err
	}
	// The agent takes a connection that closes before the report as an interruption.
	defer hold.release()
	run := &Run{Hold: hold, Scheduled: offer.Scheduled, Attempt: offer.Attempt, IdempotencyKey: offer.IdempotencyKey}
	report := params{"token": offer.Token, "outcome": "succeeded"}
	err = hold.during(ctx, func(ctx context.Context) error { return recovered(func() error { return work(ctx, run) }) })
	if err != nil {
		log.Printf("tenure: job %q failed: %v", name, err)
		report["outcome"], report["detail"] = "failed", fmt.Sprintf("%.200s", err.Error())
	}
	finish := request{method: "POST", path: path + "/finish", params: report, limit: defaultTimeout}
	// ErrTaken means that the run has ended in another way.
	if _, err := finish.insist(ctx, defaultTimeout); !errors.Is(err, ErrTaken) {
		return err
	}
	return nil
}
