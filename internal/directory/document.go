// Package directory fetches key sets and registries, and keeps them fresh.
//
// A [Document] is the cached state of one URL, and a [Pool] holds the documents of agents that the
// config does not name. Both outlive a config. Everything that belongs to one config (clients,
// storage, logger) is in a [Fetcher], which each call is given.
package directory

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxStale is how long past its freshness a document outlasts an outage.
	maxStale = 24 * time.Hour
	// missInterval is the least time between two fetches caused by unknown key IDs.
	missInterval = 30 * time.Second
	// Tick is how often Maintain should be called.
	Tick = time.Second
)

// Errors of lookups. They say nothing about the network, because they may be shown to clients.
var (
	ErrUnknownKey  = errors.New("the agent's key set has no usable key with this keyid")
	ErrUnavailable = errors.New("the agent's key set could not be fetched")
	ErrBusy        = errors.New("a limit on key set fetches was reached")
)

// Document is the cached content of one URL or file. It is safe for concurrent use.
type Document[T content] struct {
	format *format[T]
	source string
	pool   *Pool // nil for a source that the config or the catalog names

	state atomic.Pointer[state[T]]
	used  atomic.Int64 // Unix time of the last lookup that found what it wanted

	mu     sync.Mutex
	flight chan struct{} // closed when the running update ends; nil if none runs
	missed time.Time     // when an unknown key ID last had a fetch

	saving sync.Mutex
}

// state is replaced whole, so that lookups need no lock.
type state[T content] struct {
	value T // nil until something has loaded
	response
	due time.Time // of the next refresh or retry

	err      error // of the last fetch
	failures int
	forgetAt time.Time // when err no longer justifies stale use
}

// usable reports whether the value may answer a lookup: it is fresh, or a recent fetch has failed.
func (s *state[T]) usable(now time.Time) bool {
	return s.value != nil && (now.Before(s.FreshUntil) ||
		now.Before(s.forgetAt) && now.Before(s.FreshUntil.Add(maxStale)))
}

func newDocument[T content](format *format[T], source string, pool *Pool) *Document[T] {
	d := &Document[T]{format: format, source: source, pool: pool}
	d.state.Store(&state[T]{})
	return d
}

// lookup returns the value once has accepts it. It waits for the network only when the cache
// cannot answer, and then for one fetch.
func (d *Document[T]) lookup(ctx context.Context, f *Fetcher, client netip.Addr, has func(T) bool) (T, error) {
	for fetched := false; ; {
		s, now := d.state.Load(), time.Now()
		if s.usable(now) && has(s.value) {
			if d.used.Load() != now.Unix() {
				d.used.Store(now.Unix())
			}
			d.refreshIfDue(f, s, client, now)
			return s.value, nil
		}
		if fetched {
			d.noteMiss(now)
			return nil, s.missError()
		}

		done, err := d.demand(f, s, client, now)
		if err != nil {
			return nil, err
		}
		select {
		case <-done:
		case <-ctx.Done():
			return nil, ErrUnavailable
		}
		// An update that only restored a stored copy leaves the fetch still to do.
		fetched = !d.state.Load().restored
	}
}

func (s *state[T]) missError() error {
	if s.value == nil || s.err != nil {
		return ErrUnavailable // the key may well be published by now
	}
	return ErrUnknownKey
}

func (d *Document[T]) noteMiss(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now.Sub(d.missed) >= missInterval {
		d.missed = now
	}
}

// demand joins or starts an update for a lookup that seen could not answer, if the back-off and
// the throttle allow one.
func (d *Document[T]) demand(f *Fetcher, seen *state[T], client netip.Addr, now time.Time) (<-chan struct{}, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	usable := seen.usable(now)
	switch {
	case d.state.Load() != seen:
		return finished, nil
	case d.flight != nil:
		return d.flight, nil
	case seen.err != nil && now.Before(seen.due), usable && now.Sub(d.missed) < missInterval:
		return nil, seen.missError()
	case !d.start(f, client):
		return nil, ErrBusy
	}
	if usable {
		d.missed = now
	}
	return d.flight, nil
}

var finished = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// refreshIfDue starts a background update if it is time for one, and reports whether it did.
func (d *Document[T]) refreshIfDue(f *Fetcher, seen *state[T], client netip.Addr, now time.Time) bool {
	if now.Before(seen.due) {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.flight == nil && d.state.Load() == seen && d.start(f, client)
}

// start begins an update unless the pool's limits refuse it. The caller holds d.mu.
func (d *Document[T]) start(f *Fetcher, client netip.Addr) bool {
	if d.pool != nil && !d.pool.enter(d.source, client) {
		return false
	}
	done := make(chan struct{})
	d.flight = done
	// The update belongs to no request and no config: neither a disconnect nor a reload ends it.
	go func() {
		next := d.update(f)
		d.mu.Lock()
		d.state.Store(next)
		d.flight = nil
		d.mu.Unlock()
		if d.pool != nil {
			d.pool.leave(d.source)
		}
		close(done)
		if next.err == nil && !next.restored {
			d.save(f)
		}
	}()
	return true
}

// Forever makes Maintain keep a document fresh whether or not it is used.
const Forever time.Duration = -1

// Maintain refreshes the document ahead of its expiry, or retries it, if it was used within idle.
// It reports whether that started a fetch.
func (d *Document[T]) Maintain(f *Fetcher, idle time.Duration) bool {
	now := time.Now()
	inUse := idle == Forever || now.Sub(time.Unix(d.used.Load(), 0)) <= idle
	return inUse && d.refreshIfDue(f, d.state.Load(), netip.Addr{}, now)
}

// Refresh fetches the document now, whatever its back-off, and waits for the outcome.
func (d *Document[T]) Refresh(ctx context.Context, f *Fetcher) error {
	for {
		d.mu.Lock()
		ours := d.flight == nil // an earlier fetch may predate what the caller wants to see
		if ours && !d.start(f, netip.Addr{}) {
			d.mu.Unlock()
			return ErrBusy
		}
		done := d.flight
		d.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
		if s := d.state.Load(); ours && !s.restored {
			return s.err
		}
	}
}

// Status is a document's state at one moment.
type Status[T content] struct {
	Value               T // nil until something has loaded
	Usable              bool
	Fetched, FreshUntil time.Time
	Err                 error
}

// Status never causes a fetch.
func (d *Document[T]) Status() Status[T] {
	s := d.state.Load()
	return Status[T]{s.value, s.usable(time.Now()), s.Fetched, s.FreshUntil, s.err}
}
