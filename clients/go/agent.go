package tenure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// persist rides out a restart of the agent. Each attempt is told what is left of wait.
func persist(ctx context.Context, wait, timeout time.Duration, attempt func(left time.Duration) error) error {
	began, giveUp := time.Now(), wait+timeout
	for left := wait; ; left = max(wait-time.Since(began), 0).Truncate(time.Millisecond) {
		err := attempt(left)
		giveUp = min(giveUp, max(wait, time.Since(began)+restart))
		if !errors.Is(err, errNoAnswer) || time.Since(began) >= giveUp {
			return err
		} else if !sleep(ctx, reconnect) {
			return ctx.Err()
		}
	}
}

// A zero value is left out.
type params map[string]any

type request struct {
	method, path, key string
	params            params
	limit             time.Duration
}

type millis int64

func (m millis) duration() time.Duration { return time.Duration(m) * time.Millisecond }

// The fields of all of the agent's answers.
type answer struct {
	Token                 int64
	ExpiresIn             millis `json:"expires_in_ms"`
	Until                 millis `json:"until_ms"`
	Lost                  bool
	Slot, Scheduled       time.Time
	Attempt               int
	IdempotencyKey        string `json:"idempotency_key"`
	Error, Reason, Holder string
	Shards                []struct {
		Shard int
		Token int64
	}
}

// Unlike the default one, this has no proxy.
var transport = &http.Transport{MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Minute}

func (r request) build(ctx context.Context) (*http.Request, error) {
	agent, err := url.Parse(cmp.Or(strings.TrimSpace(os.Getenv("TENURE_URL")), "http://localhost:4040"))
	if err != nil || agent.Scheme != "http" || agent.Host == "" {
		return nil, fmt.Errorf("%w: TENURE_URL must look like http://localhost:4040", ErrInvalid)
	}
	query := url.Values{}
	for name, value := range r.params {
		if value == "" || value == 0 || value == false || value == time.Duration(0) {
			continue
		} else if span, isSpan := value.(time.Duration); isSpan {
			// An untyped constant, as in Wait: 30, is in nanoseconds.
			if span < time.Millisecond {
				return nil, fmt.Errorf("%w: %s must be at least a millisecond, and is %v", ErrInvalid, name, span)
			}
			value = fmt.Sprint(span.Milliseconds(), "ms")
		}
		query.Set(name, fmt.Sprint(value))
	}
	target := "http://" + net.JoinHostPort(agent.Hostname(), cmp.Or(agent.Port(), "80")) + r.path + "?" + query.Encode()
	built, err := http.NewRequestWithContext(ctx, r.method, target, nil)
	if err == nil && r.key != "" {
		built.Header.Set("Idempotency-Key", r.key)
	}
	return built, err
}

func (r request) ask(ctx context.Context) (answer, error) {
	limited, cancel := context.WithTimeout(ctx, r.limit)
	defer cancel()
	built, err := r.build(limited)
	if err != nil {
		return answer{}, err
	}
	response, err := transport.RoundTrip(built)
	if err != nil {
		return answer{}, noAnswer(ctx, err)
	}
	return read(ctx, response)
}

func (r request) insist(ctx context.Context, timeout time.Duration) (got answer, err error) {
	err = persist(ctx, 0, timeout, func(time.Duration) error {
		got, err = r.ask(ctx)
		return err
	})
	return got, err
}

func read(ctx context.Context, response *http.Response) (got answer, err error) {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return got, noAnswer(ctx, err)
	}
	status := response.StatusCode
	if isJSON := json.Unmarshal(body, &got) == nil; status == http.StatusNoContent || isJSON && status < 300 {
		return got, nil
	}
	refusal := &Refusal{Holder: got.Holder, Reason: got.Reason, kind: ErrUnavailable}
	if refusal.message = cmp.Or(got.Error, "the agent answered "+response.Status); got.Holder != "" {
		refusal.message = got.Holder + " has it"
	}
	if status == http.StatusConflict {
		refusal.kind = ErrTaken
	} else if status < 500 {
		refusal.kind = ErrInvalid
	}
	return got, refusal
}

func noAnswer(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w: %v", errNoAnswer, cause)
}

func pathOf(kind, name string) string { return "/" + kind + "/" + url.PathEscape(name) }
