package tenure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// Hold is a lease that the agent renews for this process.
type Hold struct {
	Token int64 // A fencing token.

	stream *stream
	within *Hold
	held   context.Context // Its cause is the loss.
	end    context.CancelCauseFunc
	isLate bool
}

func newHold(token int64, from *stream) *Hold {
	held, end := context.WithCancelCause(context.Background())
	return &Hold{Token: token, stream: from, held: held, end: end}
}

// Check returns ErrLost unless it is still held. It is right even just after a pause of this process, when the work's
// context may not have been cancelled yet. So call it before each step of the work.
func (h *Hold) Check() error {
	if h.within != nil {
		if err := h.within.Check(); err != nil {
			return err
		}
	}
	// Past the deadline, either a renewal or a loss is about to be found.
	for h.stream.left() <= 0 && sleep(h.held, time.Millisecond) {
	}
	return context.Cause(h.held)
}

func (h *Hold) lose(reason string) { h.end(fmt.Errorf("%w: %s", ErrLost, reason)) }

func (h *Hold) release() {
	h.lose("released")
	h.stream.conn.Close()
}

func (h *Hold) expire() { h.lose("expired") }

func (h *Hold) follow() {
	defer h.stream.unwatch()
	for {
		line, err := h.stream.next()
		if err != nil || line.Lost {
			h.lose(cmp.Or(line.Reason, "the agent has gone"))
			return
		}
		h.stream.renew(line, h.expire)
	}
}

// during calls work with a context that a loss cancels. Meanwhile the connection stays open, so the agent waits for it.
func (h *Hold) during(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(h.held, func() { cancel(context.Cause(h.held)) })()
	err := work(ctx)
	if loss := h.Check(); loss != nil && (err == nil || errors.Is(err, context.Canceled)) {
		return loss
	}
	return err
}

func fresh(hold *Hold, err error) (*Hold, error) {
	if err == nil && hold.isLate {
		hold.release()
		return nil, errLate
	}
	return hold, err
}

// hold returns at the first line of the stream, and reads the rest in the background.
func (r request) hold(ctx context.Context) (*Hold, error) {
	opened, first, err := r.open(ctx)
	if err != nil {
		return nil, err
	} else if first.Token == 0 {
		opened.conn.Close()
		return nil, noAnswer(ctx, errors.New("the lease ended as it was granted"))
	}
	hold := newHold(first.Token, opened)
	opened.renew(first, hold.expire)
	hold.isLate = opened.isLate()
	go hold.follow()
	return hold, nil
}
