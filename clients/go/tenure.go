// Package tenure gets locks, claims, leadership, jobs and shards from the Tenure agent in this pod.
//
// The agent is at TENURE_URL, by default http://localhost:4040.
package tenure

import (
	"errors"
	"fmt"
	"time"
)

const (
	defaultTimeout = time.Minute           // For Redis to be able to tell. It outlasts a failover.
	slack          = 5 * time.Second       // For the agent to answer, beyond any time that it was told to wait.
	restart        = 5 * time.Second       // For an agent that is down to come back.
	poll           = time.Second           // The longest that an idle worker takes to stop.
	catchUp        = 20 * time.Millisecond // To read renewals that arrived while this process was paused.
	reconnect      = 250 * time.Millisecond
	forever        = 100 * 365 * 24 * time.Hour
)

// Test for these with errors.Is.
var (
	// ErrTaken means that the lock or the claim is another caller's, or is left to another pod.
	ErrTaken = errors.New("tenure: taken")
	// ErrUnavailable means that nobody can tell, as the agent or Redis is away.
	ErrUnavailable = errors.New("tenure: cannot tell")
	// ErrLost means that the lock, the run, the shard or the leadership is no longer held, so the work must stop.
	ErrLost = errors.New("tenure: the lease was lost")
	// ErrInvalid means a mistake in the request, such as a wrong cron expression.
	ErrInvalid = errors.New("tenure: invalid request")

	errNoAnswer = fmt.Errorf("%w: no answer from the agent", ErrUnavailable)
	errLate     = fmt.Errorf("%w in time", errNoAnswer)
)

// Refusal is a no from the agent. Get it with errors.As.
type Refusal struct {
	Holder  string // The agent of the caller that has it, if one does.
	Reason  string // Such as "redis_unreachable" or "standby", if the agent gave one.
	kind    error
	message string
}

func (r *Refusal) Error() string { return fmt.Sprintf("%v: %s", r.kind, r.message) }
func (r *Refusal) Unwrap() error { return r.kind }
