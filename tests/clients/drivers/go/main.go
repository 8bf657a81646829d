// Obeys the commands that tests/clients/driver.py lists, through the Go client.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tenure"
)

var (
	orders        = make(chan string, 16)
	current       atomic.Pointer[tenure.Hold]
	claim         atomic.Pointer[tenure.Claim]
	journaling    sync.Mutex
	workers       sync.WaitGroup
	running, stop = context.WithCancel(context.Background())
	errFailed     = errors.New("out of paper & ink ✂")
)

func say(format string, words ...any) {
	fmt.Printf(strings.ReplaceAll(format, " ", "\t")+"\n", words...)
}

func sayWhether(is bool) { say(map[bool]string{true: "yes", false: "no"}[is]) }

func awaitOrder(ctx context.Context) error {
	var order string
	select {
	case order = <-orders:
	case <-ctx.Done():
		if cause := context.Cause(ctx); running.Err() == nil && !errors.Is(cause, tenure.ErrLost) {
			panic(cause)
		}
		say("cancelled")
		order = <-orders
	}
	if order == "fail" {
		return errFailed
	}
	return nil
}

func work(ctx context.Context, hold *tenure.Hold) error {
	current.Store(hold)
	say("started %d", hold.Token)
	return awaitOrder(ctx)
}

func perform(ctx context.Context, run *tenure.Run) error {
	current.Store(run.Hold)
	say("started %d %d %d %s", run.Token, run.Attempt, run.Scheduled.Unix(), run.IdempotencyKey)
	if err := awaitOrder(ctx); err != nil {
		panic(err)
	}
	return nil
}

func shardWork(ctx context.Context, folder string, shard *tenure.Shard) error {
	note := func(event string) {
		journaling.Lock()
		defer journaling.Unlock()
		journal, _ := os.OpenFile(folder+"/journal", os.O_APPEND|os.O_WRONLY, 0)
		defer journal.Close()
		fmt.Fprintln(journal, event, shard.Number, shard.Token, os.Getpid())
	}
	isTold := func(what string) bool {
		_, err := os.Stat(fmt.Sprintf("%s/%s-%d", folder, what, shard.Number))
		return err == nil
	}
	note("started")
	defer note("ended")
	if isTold("fail") {
		panic(errFailed)
	} else if isTold("return") {
		return nil
	}
	if <-ctx.Done(); errors.Is(shard.Check(), tenure.ErrLost) {
		note("cancelled")
	}
	for isTold("slow") {
		time.Sleep(10 * time.Millisecond)
	}
	return ctx.Err()
}

type options map[string]string

func (o options) number(key string) int {
	number, _ := strconv.Atoi(o[key])
	return number
}

func (o options) span(key string) time.Duration {
	return time.Duration(o.number(key)) * time.Millisecond
}

func obey(verb, name string, o options) (err error) {
	ctx := context.Background()
	switch verb {
	case "leader":
		sayWhether(tenure.IsLeader(ctx))
	case "once":
		won, err := tenure.Once(ctx, name, tenure.OnceOptions{Cron: o["cron"], TZ: o["tz"], Every: o.span("every"),
			Key: o["key"], Keep: o.span("keep"), Timeout: o.span("timeout")})
		if errors.Is(err, tenure.ErrInvalid) {
			return err
		} else if err != nil {
			say("no")
			return nil
		}
		claim.Store(won)
		say("claimed %d %d", won.Token, won.Slot.Unix())
	case "give_back":
		sayWhether(claim.Load().GiveBack() == nil)
	case "lock", "drop":
		how := tenure.LockOptions{Wait: o.span("wait"), Lease: o.span("lease"), Timeout: o.span("timeout"),
			Limit: o.number("limit")}
		if err = tenure.WithLock(ctx, name, how, work); err == nil {
			say("released")
		}
	case "cycle":
		began, how := time.Now(), tenure.LockOptions{Limit: o.number("limit")}
		for cycle := 0; cycle < o.number("count") && err == nil; cycle++ {
			err = tenure.WithLock(ctx, name, how, func(context.Context, *tenure.Hold) error { return nil })
		}
		if err == nil {
			say("cycled %f", time.Since(began).Seconds())
		}
	case "claims":
		began := time.Now()
		for key := range o.number("count") {
			if _, err := tenure.Once(ctx, name, tenure.OnceOptions{Key: strconv.Itoa(key)}); err != nil {
				return err
			}
		}
		say("cycled %f", time.Since(began).Seconds())
	case "check":
		if err = current.Load().Check(); err == nil {
			say("held")
		}
	case "gc":
		runtime.GC()
		say("collected")
	case "job":
		workers.Add(1)
		defer workers.Done()
		how := tenure.JobOptions{Cron: o["cron"], Retries: o.number("retries"), Lease: o.span("lease")}
		return tenure.Job(running, name, how, perform)
	case "lead":
		workers.Add(1)
		defer workers.Done()
		return tenure.WhileLeading(running, name, work)
	case "shards":
		workers.Add(1)
		defer workers.Done()
		return tenure.Shards(running, name, o.number("count"), func(ctx context.Context, shard *tenure.Shard) error {
			return shardWork(ctx, o["folder"], shard)
		})
	case "shard_of":
		say("shard %d", tenure.ShardOf(name, o.number("count")))
	case "stop":
		stop()
		workers.Wait()
		say("stopped")
	case "finish", "fail":
		orders <- verb
	}
	return err
}

func answer(line string) {
	words, given := strings.Split(line, "\t"), options{}
	for _, pair := range words[2:] {
		key, value, _ := strings.Cut(pair, "=")
		given[key] = value
	}
	var refusal *tenure.Refusal
	switch err := obey(words[0], words[1], given); {
	case errors.Is(err, tenure.ErrTaken) && errors.As(err, &refusal):
		say("taken %s", refusal.Holder)
	case errors.Is(err, tenure.ErrUnavailable):
		say("unavailable")
	case errors.Is(err, tenure.ErrLost):
		say("lost")
	case errors.Is(err, tenure.ErrInvalid):
		say("invalid %v", err)
	case errors.Is(err, errFailed):
		say("failed")
	case err != nil:
		panic(err)
	}
}

func main() {
	say("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		go answer(lines.Text())
	}
}
