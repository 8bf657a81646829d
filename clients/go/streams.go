package tenure

import (
	"bufio"
	"context"
	"encoding/json"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// stream has a connection of its own, which no context and no pool can close while the work goes on.
type stream struct {
	conn     net.Conn
	lines    *json.Decoder
	sent     time.Time
	longest  time.Duration
	deadline atomic.Pointer[time.Time] // When work must stop, unless the next line gives more time.
	timer    *time.Timer
}

// open returns at the stream's first line.
func (r request) open(ctx context.Context) (*stream, answer, error) {
	r.method = "POST"
	built, err := r.build(ctx)
	if err != nil {
		return nil, answer{}, err
	}
	limited, cancel := context.WithTimeout(ctx, r.limit)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(limited, "tcp", built.URL.Host)
	if err != nil {
		return nil, answer{}, noAnswer(ctx, err)
	}
	opened := &stream{conn: conn, sent: time.Now()}
	stop := context.AfterFunc(limited, func() { conn.Close() })
	first, err := opened.begin(ctx, built)
	if !stop() {
		err = noAnswer(ctx, limited.Err())
	}
	if err != nil {
		conn.Close()
		return nil, answer{}, err
	}
	return opened, first, nil
}

func (s *stream) begin(ctx context.Context, built *http.Request) (first answer, err error) {
	if err := built.Write(s.conn); err != nil {
		return first, noAnswer(ctx, err)
	}
	response, err := http.ReadResponse(bufio.NewReader(s.conn), built)
	if err != nil {
		return first, noAnswer(ctx, err)
	} else if response.StatusCode != http.StatusOK {
		return read(ctx, response)
	}
	s.lines = json.NewDecoder(response.Body)
	if first, err = s.next(); err != nil {
		return first, noAnswer(ctx, err)
	}
	return first, nil
}

func (s *stream) next() (line answer, err error) {
	err = s.lines.Decode(&line)
	return line, err
}

// renew takes a line's deadline, and calls expire if that passes with no later one.
func (s *stream) renew(line answer, expire func()) {
	s.longest = max(s.longest, line.ExpiresIn.duration())
	// The first bound holds however late the line is read; the second, however clocks drift.
	expiry := min(line.Until.duration(), time.Since(s.sent)+line.ExpiresIn.duration())
	// The last tenth is for the work to stop in.
	deadline := s.sent.Add(expiry - s.longest/10)
	s.deadline.Store(&deadline)
	s.unwatch()
	s.timer = time.AfterFunc(s.left(), func() {
		if time.Sleep(catchUp); s.deadline.Load() == &deadline {
			expire()
		}
	})
}

func (s *stream) unwatch() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

func (s *stream) left() time.Duration { return time.Until(*s.deadline.Load()) }

// An agent that was slow to read the request makes every deadline seem that much earlier.
func (s *stream) isLate() bool { return s.left() < s.longest*2/3 }
