package tenure

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// Hold is a lease that the agent renews for this process.
type Hold struct {
	Token int64 // A fencing token.

	conn     net.Conn
	within   *Hold
	held     context.Context // Its cause is the loss.
	end      context.CancelCauseFunc
	deadline atomic.Pointer[time.Time]
	isLate   bool // An agent that was slow to read the request makes every deadline seem that much earlier.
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
	for h.left() <= 0 && sleep(h.held, time.Millisecond) {
	}
	return context.Cause(h.held)
}

func (h *Hold) left() time.Duration { return time.Until(*h.deadline.Load()) }

func (h *Hold) lose(reason string) { h.end(fmt.Errorf("%w: %s", ErrLost, reason)) }

func (h *Hold) release() {
	h.lose("released")
	h.conn.Close()
}

// follow returns at the first line of the stream, and reads the rest in the background.
func (h *Hold) follow(lines *json.Decoder, sent time.Time) {
	var longest time.Duration
	next := func() (line answer) {
		if lines.Decode(&line) != nil || line.Lost {
			h.lose(cmp.Or(line.Reason, "the agent has gone"))
			return answer{}
		}
		longest = max(longest, line.ExpiresIn.duration())
		// The first bound holds however late the line is read; the second, however clocks drift.
		expiry := min(line.Until.duration(), time.Since(sent)+line.ExpiresIn.duration())
		// The last tenth is for the work to stop in.
		deadline := sent.Add(expiry - longest/10)
		h.deadline.Store(&deadline)
		return line
	}
	if h.Token = next().Token; h.Token == 0 {
		return
	}
	h.isLate = h.left() < longest*2/3
	go func() {
		for next().Token != 0 {
		}
	}()
	go func() {
		for sleep(h.held, h.left()) {
			if h.left() <= 0 && sleep(h.held, catchUp) && h.left() <= 0 {
				h.lose("expired")
			}
		}
	}()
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
		return nil, fmt.Errorf("%w in time", errNoAnswer)
	}
	return hold, err
}

// hold has a connection of its own, which no context and no pool can close while the work goes on.
func (r request) hold(ctx context.Context) (*Hold, error) {
	r.method = "POST"
	built, err := r.build(ctx)
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, r.limit)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(limited, "tcp", built.URL.Host)
	if err != nil {
		return nil, noAnswer(ctx, err)
	}
	hold := &Hold{conn: conn}
	hold.held, hold.end = context.WithCancelCause(context.Background())
	stop := context.AfterFunc(limited, hold.release)
	err = hold.begin(ctx, built)
	if !stop() {
		err = noAnswer(ctx, limited.Err())
	}
	if err != nil {
		hold.release()
		return nil, err
	}
	return hold, nil
}

func (h *Hold) begin(ctx context.Context, built *http.Request) error {
	sent := time.Now()
	if err := built.Write(h.conn); err != nil {
		return noAnswer(ctx, err)
	}
	response, err := http.ReadResponse(bufio.NewReader(h.conn), built)
	if err != nil {
		return noAnswer(ctx, err)
	} else if response.StatusCode != http.StatusOK {
		_, err := read(ctx, response)
		return err
	}
	if h.follow(json.NewDecoder(response.Body), sent); h.Token == 0 {
		return noAnswer(ctx, errors.New("the lease ended as it was granted"))
	}
	return nil
}
