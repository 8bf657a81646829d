package tenure

import (
	"cmp"
	"context"
	"time"
)

// LockOptions may be empty.
type LockOptions struct {
	Wait    time.Duration // How long to wait for the holder. By default not at all.
	Limit   int           // How many callers can hold it at once. If the name is in use with another limit, that is ErrInvalid.
	Lease   time.Duration // The longest stall that the lock outlasts, and how long it stays taken if this pod dies.
	Timeout time.Duration // How long to wait beyond Wait while Redis cannot tell. By default a minute.
}

// WithLock holds a lock until work returns, and returns its error. A loss cancels the work's context.
// The error is ErrTaken or ErrUnavailable if the work did not start, and ErrLost if the lock did not last.
func WithLock(ctx context.Context, name string, options LockOptions, work func(context.Context, *Hold) error) error {
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	var lock *Hold
	err := persist(ctx, options.Wait, options.Timeout, func(left time.Duration) (err error) {
		options.Wait = left
		lock, err = take(ctx, name, options)
		return err
	})
	if err != nil {
		return err
	}
	defer lock.release()
	return lock.during(ctx, func(ctx context.Context) error { return work(ctx, lock) })
}

func take(ctx context.Context, name string, options LockOptions) (*Hold, error) {
	call := request{path: pathOf("locks", name), limit: options.Wait + options.Timeout + slack}
	call.params = params{"hold": true, "guarded": true, "wait": options.Wait, "lease": options.Lease,
		"timeout": options.Timeout, "limit": options.Limit}
	return fresh(call.hold(ctx))
}
