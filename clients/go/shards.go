package tenure

import (
	"context"
	"errors"
	"hash/crc32"
	"log"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const mostConfirmed = 500 // Shards in one request.

// ShardOf gives the shard, of count, that key belongs to. Every Tenure client gives the same.
// It panics if count is below 1.
func ShardOf(key string, count int) int {
	if count < 1 {
		panic("tenure: count must be at least 1")
	}
	return int(int64(crc32.ChecksumIEEE([]byte(key))) % int64(count))
}

// Shard is one shard while this process owns it.
type Shard struct {
	*Hold
	Number int // From 0 to count-1.

	stopped chan struct{} // Closed once no work is on this number, under this token or an earlier one.
}

// Shards calls work in a goroutine for each shard that this process owns, of the set's count. The work's context is
// cancelled when the shard must move. If the work returns or panics sooner, it is called again. Once ctx is done, Shards
// cancels all of the work, waits for it and returns nil. Its only error is ErrInvalid, which is also logged.
func Shards(ctx context.Context, name string, count int, work func(context.Context, *Shard) error) error {
	c := &caller{name: name, path: pathOf("shards", name), count: count, work: work,
		owned: map[int]*Shard{}, latest: map[int]*Shard{}, unconfirmed: map[int64][]string{}}
	defer c.awaitWork()
	return repeat(ctx, name, func() error { return c.follow(ctx) })
}

// caller is this process's part in one set.
type caller struct {
	name, path  string
	count       int
	work        func(context.Context, *Shard) error
	refusal     string
	firstReturn sync.Once
	confirming  sync.Mutex

	mutex       sync.Mutex // For the maps.
	owned       map[int]*Shard
	latest      map[int]*Shard     // Owned or not.
	unconfirmed map[int64][]string // Numbers, by token.
}

// follow reads one stream until it breaks, or until all of the work has returned after a stop.
func (c *caller) follow(ctx context.Context) error {
	opened, line, err := request{path: c.path, params: params{"count": c.count, "hold": true}, limit: slack}.open(ctx)
	if err != nil {
		return err
	}
	defer opened.conn.Close()
	defer opened.unwatch()
	defer func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.loseAll("the agent has gone")
	}()
	defer context.AfterFunc(ctx, func() {
		c.cancelWork()
		c.awaitWork()
		opened.conn.Close()
	})()
	for {
		if err := c.take(ctx, opened, line); err != nil {
			return err
		}
		if line, err = opened.next(); err != nil {
			return noAnswer(ctx, err)
		}
	}
}

func (c *caller) take(ctx context.Context, from *stream, line answer) error {
	if line.Error != "" && line.Error != c.refusal {
		log.Printf("tenure: %q is waiting: %s", c.name, line.Error)
	}
	c.refusal = line.Error
	tokens := make(map[int]int64, len(line.Shards))
	for _, each := range line.Shards {
		tokens[each.Shard] = each.Token
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	// First, as the line's deadline is not for these.
	for number, shard := range c.owned {
		if tokens[number] != shard.Token {
			delete(c.owned, number)
			shard.lose("the shard is moving")
			go c.confirm(shard)
		}
	}
	if len(tokens) == 0 {
		return nil
	}
	isFirst := from.longest == 0
	if from.renew(line, func() { c.expire(from) }); isFirst && from.isLate() {
		return errLate
	} else if from.left() <= 0 {
		return nil
	}
	for number, token := range tokens {
		if c.owned[number] == nil {
			shard := &Shard{Hold: newHold(token, from), Number: number, stopped: make(chan struct{})}
			go c.keepWorking(ctx, shard, c.latest[number])
			c.owned[number], c.latest[number] = shard, shard
		}
	}
	return nil
}

func (c *caller) keepWorking(ctx context.Context, shard, previous *Shard) {
	defer close(shard.stopped)
	if previous != nil {
		<-previous.stopped
	}
	for shard.Check() == nil && ctx.Err() == nil {
		// A stop reaches the work as a loss, so that its context and Check agree.
		err := shard.during(context.WithoutCancel(ctx), func(ctx context.Context) error {
			return recovered(func() error { return c.work(ctx, shard) })
		})
		if err == nil {
			c.firstReturn.Do(func() {
				log.Printf("tenure: %q returned while it owns shard %d, so it is called again", c.name, shard.Number)
			})
		} else if !errors.Is(err, ErrLost) || shard.held.Err() == nil {
			log.Printf("tenure: %q failed on shard %d: %v", c.name, shard.Number, err)
		}
		sleep(shard.held, poll)
	}
}

func (c *caller) expire(from *stream) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if len(c.owned) > 0 && from.left() <= 0 {
		c.loseAll("expired")
		log.Printf("tenure: %q is waiting: its shards were not renewed in time", c.name)
	}
}

// loseAll needs the mutex. It confirms none, so a later line may list one again under the same token.
func (c *caller) loseAll(reason string) {
	for _, shard := range c.owned {
		shard.lose(reason)
	}
	clear(c.owned)
}

func (c *caller) cancelWork() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, shard := range c.owned {
		shard.lose("this process is stopping")
	}
}

func (c *caller) awaitWork() {
	c.mutex.Lock()
	shards := slices.Collect(maps.Values(c.latest))
	c.mutex.Unlock()
	for _, shard := range shards {
		<-shard.stopped
	}
}

// confirm tells the agent once the shard's work has returned. Shards that stop during a request share the next.
func (c *caller) confirm(shard *Shard) {
	<-shard.stopped
	c.mutex.Lock()
	c.unconfirmed[shard.Token] = append(c.unconfirmed[shard.Token], strconv.Itoa(shard.Number))
	c.mutex.Unlock()

	c.confirming.Lock()
	defer c.confirming.Unlock()
	c.mutex.Lock()
	numbers := c.unconfirmed[shard.Token]
	delete(c.unconfirmed, shard.Token)
	c.mutex.Unlock()
	for batch := range slices.Chunk(numbers, mostConfirmed) {
		call := request{method: "DELETE", path: c.path, limit: slack}
		call.params = params{"token": shard.Token, "shards": strings.Join(batch, ",")}
		// A shard that is not confirmed moves at its deadline.
		_, _ = call.ask(context.Background())
	}
}
