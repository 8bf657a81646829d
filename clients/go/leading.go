package tenure

import (
	"context"
	"errors"
	"log"
	"time"
)

// IsLeader reports whether this pod leads at this moment. It is false if the agent is down, or is silent for a second.
func IsLeader(ctx context.Context) bool {
	asked := time.Now()
	answer, err := request{method: "GET", path: "/leader", limit: time.Second}.ask(ctx)
	if errors.Is(err, ErrInvalid) {
		log.Print(err)
	}
	return err == nil && time.Since(asked) < answer.ExpiresIn.duration()
}

// WhileLeading calls work each time that this pod comes to lead, and again after an error or a panic. The work's
// context is cancelled when the pod stops leading. It also holds the lock of that name, so only one of the pod's
// processes is called. It returns nil once ctx is done and the work has returned. Its only error is ErrInvalid.
func WhileLeading(ctx context.Context, name string, work func(context.Context, *Hold) error) error {
	lead := func(ctx context.Context, hold *Hold) {
		err := recovered(func() error { return work(ctx, hold) })
		if err == nil {
			<-ctx.Done()
		} else if ctx.Err() == nil && !errors.Is(err, ErrLost) {
			log.Printf("tenure: %q failed while leading: %v", name, err)
		}
	}
	turn := func() error {
		term, err := fresh(request{path: "/leader/hold", limit: forever}.hold(ctx))
		if err != nil {
			return err
		}
		defer term.release()
		return term.during(ctx, func(ctx context.Context) error {
			lock, err := take(ctx, name, LockOptions{Timeout: poll})
			if err != nil {
				return err
			}
			defer lock.release()
			lock.within = term
			return lock.during(ctx, func(ctx context.Context) error { lead(ctx, lock); return nil })
		})
	}
	return repeat(ctx, name, func() error {
		if err := turn(); errors.Is(err, ErrUnavailable) || errors.Is(err, ErrInvalid) {
			return err
		}
		sleep(ctx, poll)
		return nil
	})
}
