// Package stall bounds calls that may never return and cannot be interrupted, such as a read from a
// stalled network mount.
package stall

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// ErrStalled is the error of a call that was not made, because it would only have hung as well.
var ErrStalled = errors.New("an earlier attempt has still not returned")

// Guard limits the calls under way, each of which holds a goroutine and perhaps a thread.
type Guard struct {
	limit int
	slots *semaphore.Weighted

	mu      sync.Mutex
	running map[*call]bool
}

type call struct {
	name     string
	deadline time.Time
}

// NewGuard returns a guard that runs at most limit calls at once.
func NewGuard(limit int) *Guard {
	return &Guard{limit: limit, slots: semaphore.NewWeighted(int64(limit)), running: map[*call]bool{}}
}

// Call returns what do returns, or an error once the timeout has passed. The name says what do
// touches. Call fails at once with [ErrStalled] while a call with that name is past its timeout, and
// while such calls fill the guard.
func Call[T any](g *Guard, name string, timeout time.Duration, do func(context.Context) (T, error)) (T, error) {
	var none T
	if g.stalled(name) {
		return none, ErrStalled
	}
	c := &call{name, time.Now().Add(timeout)}
	ctx, cancel := context.WithDeadline(context.Background(), c.deadline)
	defer cancel()
	if g.slots.Acquire(ctx, 1) != nil {
		return none, timedOut(timeout)
	}
	g.add(c)

	var value T
	var err error
	done := make(chan struct{})
	go func() {
		value, err = do(ctx)
		g.remove(c)
		g.slots.Release(1)
		close(done)
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		return none, timedOut(timeout)
	}
}

func timedOut(timeout time.Duration) error { return fmt.Errorf("no answer within %v", timeout) }

func (g *Guard) stalled(name string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	overdue, now := 0, time.Now()
	for c := range g.running {
		if now.Before(c.deadline) {
			continue
		}
		if c.name == name {
			return true
		}
		overdue++
	}
	return overdue == g.limit
}

func (g *Guard) add(c *call) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running[c] = true
}

func (g *Guard) remove(c *call) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.running, c)
}
