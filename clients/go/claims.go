package tenure

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log"
	"time"
)

// OnceOptions needs one of Cron, Every and Key.
type OnceOptions struct {
	Cron    string
	TZ      string        // By default the local zone.
	Skew    time.Duration // How early a call still means the coming time of Cron.
	Every   time.Duration
	Key     string
	Keep    time.Duration // How long Key is remembered. By default a day.
	Timeout time.Duration // How long to wait while Redis cannot tell. By default a minute.
}

// Claim is the yes from Once.
type Claim struct {
	Token int64     // A fencing token.
	Slot  time.Time // The scheduled time, for a Cron claim.
	path  string
}

var leftToOthers = map[string]bool{"standby": true, "not_ready": true, "shutting_down": true}

// Once gives a claim to one caller in the group, for each time in Cron, period of Every, or Key. Any error is a no.
// The other callers get ErrTaken. Every other error is also logged, as it may cost the run.
func Once(ctx context.Context, name string, options OnceOptions) (claim *Claim, err error) {
	defer func() {
		if err != nil && !errors.Is(err, ErrTaken) && ctx.Err() == nil {
			log.Printf("skipping %q: %v", name, err)
		}
	}()
	zone, err := zoneFor(options.Cron, options.TZ)
	if err != nil {
		return nil, err
	}
	timeout := cmp.Or(options.Timeout, defaultTimeout)
	call := request{method: "POST", path: pathOf("once", name), limit: timeout + slack, key: rand.Text()}
	call.params = params{"cron": options.Cron, "tz": zone, "skew": options.Skew, "every": options.Every,
		"key": options.Key, "keep": options.Keep, "timeout": timeout}
	answer, err := call.insist(ctx, timeout)
	if refusal := (*Refusal)(nil); errors.As(err, &refusal) && leftToOthers[refusal.Reason] {
		refusal.kind = ErrTaken
	}
	if err != nil {
		return nil, err
	}
	return &Claim{Token: answer.Token, Slot: answer.Slot, path: call.path}, nil
}

// GiveBack lets another caller try, as after a failure. It takes no context, since the work's may be what failed.
func (c *Claim) GiveBack() error {
	call := request{method: "DELETE", path: c.path, limit: defaultTimeout + slack}
	call.params = params{"token": c.Token, "timeout": defaultTimeout}
	_, err := call.insist(context.Background(), defaultTimeout)
	return err
}
