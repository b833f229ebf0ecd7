package redisstore

import (
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// Each sender has one batch under way at a time, on a connection of its own. Few senders make
	// large batches, which cost less for each request.
	senders  = 2
	maxBatch = 1024
	// maxQueued is what the senders take in one round trip, so no request waits much longer than two.
	maxQueued = senders * maxBatch
	// maxAttempts is enough to go through every idle connection, if the server has closed them all.
	maxAttempts = senders + 2
	// retryGetAfter is how soon a server that refused GET is offered it again, as it may be upgraded.
	retryGetAfter = time.Minute
)

var (
	errOverloaded = errors.New("too many nonces are waiting for the server")
	errTimeout    = errors.New("the server did not answer within " + Timeout.String())
	errLostReply  = errors.New("a reply was lost, and the server cannot say which request wrote the nonce")
)

// A pipeline sends the commands of concurrent requests to the server in batches.
type pipeline struct {
	client    *redis.Client
	queue     chan *call
	ctx       context.Context // ends when the pipeline is closed
	cancel    context.CancelFunc
	start     sync.Once
	running   sync.WaitGroup
	gathering sync.Mutex
}

// A call is a command whose request is waiting for the reply.
type call struct {
	command
	deadline time.Time
	timer    *time.Timer
	replies  chan reply
	lost     bool // an attempt may have reached the server, but its reply did not come back
}

var calls = sync.Pool{New: func() any { return &call{timer: time.NewTimer(Timeout), replies: make(chan reply, 1)} }}

func newPipeline(client *redis.Client) *pipeline {
	ctx, cancel := context.WithCancel(context.Background())
	return &pipeline{client: client, queue: make(chan *call, maxQueued), ctx: ctx, cancel: cancel}
}

// do returns the reply to a command within Timeout, and fails at once if too many are waiting.
func (p *pipeline) do(command command) reply {
	p.start.Do(func() {
		for range senders {
			p.running.Go((&sender{pipeline: p}).run)
		}
	})
	if p.ctx.Err() != nil {
		return reply{err: redis.ErrClosed}
	}
	c := calls.Get().(*call)
	c.command, c.deadline, c.lost = command, time.Now().Add(Timeout), false
	select {
	case p.queue <- c:
	default:
		calls.Put(c)
		return reply{err: errOverloaded}
	}
	c.timer.Reset(Timeout)
	select {
	case r := <-c.replies:
		c.timer.Stop()
		calls.Put(c)
		return r
	case <-c.timer.C:
		return reply{err: errTimeout} // a sender still has c, so it cannot be used again
	}
}

func (p *pipeline) close() error {
	p.start.Do(func() {})
	p.cancel()
	err := p.client.Close()
	p.running.Wait()
	return err
}

// A sender takes batches from the queue, one after another.
type sender struct {
	*pipeline
	getRefused time.Time // when the server last did so
}

func (s *sender) run() {
	batch := make([]*call, 0, maxBatch)
	for s.ctx.Err() == nil {
		s.send(s.gather(batch))
	}
}

// gather waits for a call, and adds all that are waiting to batch. It adds none once the pipeline is closed.
func (s *sender) gather(batch []*call) []*call {
	// Two idle senders would split what could be one batch.
	s.gathering.Lock()
	defer s.gathering.Unlock()
	select {
	case c := <-s.queue:
		batch = append(batch, c)
	case <-s.ctx.Done():
		return batch
	}
	// On a busy server this lets the requests that are ready to run join in. An idle one loses nothing.
	runtime.Gosched()
	for len(batch) < maxBatch {
		select {
		case c := <-s.queue:
			batch = append(batch, c)
		default:
			return batch
		}
	}
	return batch
}

// send replies to each call in batch whose request is still waiting.
func (s *sender) send(batch []*call) {
	for attempt := 1; len(batch) > 0; attempt++ {
		// A request that has given up was refused, so its nonce should stay unspent.
		now := time.Now()
		batch = slices.DeleteFunc(batch, func(c *call) bool { return now.After(c.deadline) })
		get := now.Sub(s.getRefused) > retryGetAfter
		again := batch[:0]
		for i, answer := range s.exchange(batch, get) {
			c := batch[i]
			r := c.reply(answer.(*redis.StringCmd), get)
			switch {
			case r.found && c.lost && !get:
				c.replies <- reply{err: errLostReply}
			case r.err == nil, attempt == maxAttempts:
				c.replies <- r
			case get && refusesGet(r.err):
				again, s.getRefused = append(again, c), now
			case connectionBroke(r.err):
				again, c.lost = append(again, c), true
			default:
				c.replies <- r
			}
		}
		batch = again
	}
}

// exchange makes one round trip, and returns the answers in the order of batch.
func (s *sender) exchange(batch []*call, get bool) []redis.Cmder {
	answers := make([]redis.Cmder, len(batch))
	for i, c := range batch {
		answers[i] = c.request(s.ctx, get)
	}
	pipe := s.client.Pipeline()
	_ = pipe.BatchProcess(s.ctx, answers...) // this only queues them
	_, _ = pipe.Exec(s.ctx)                  // each answer has its own error
	return answers
}

// connectionBroke reports whether another connection may do better. It will not if the server
// refused the command, or could not be dialled.
func connectionBroke(err error) bool {
	if _, refused := errors.AsType[redis.Error](err); refused {
		return false
	}
	op, ok := errors.AsType[*net.OpError](err)
	return !ok || op.Op != "dial"
}
