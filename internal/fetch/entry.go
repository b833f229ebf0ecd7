package fetch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// missInterval is the least time between two fetches for something that a usable copy lacks.
const missInterval = 30 * time.Second

// entry is the cached content of one URL or file, and decides when it is fetched. It may outlive a
// config, so each call is given the fetcher to use.
type entry[T any] struct {
	kind   *Kind[T]
	source string
	pool   *poolContent[T] // nil for a source that the config or the catalog names

	used atomic.Int64 // Unix time

	// These are written under mu, and the first two are read without it.
	mu      sync.Mutex
	state   atomic.Pointer[state[T]]
	running atomic.Pointer[update]
	missed  time.Time // when something that the copy lacked last had a fetch

	saving sync.Mutex
}

// update is one attempt to bring an entry up to date. Its result may be read once done is closed.
type update struct {
	done chan struct{}
	result
}

type result struct {
	// fetched is false if the update only restored a stored copy, or if a limit refused it.
	fetched bool
	err     error
}

// ended returns an update that has nothing to wait for.
func ended(err error) *update {
	u := &update{make(chan struct{}), result{err: err}}
	close(u.done)
	return u
}

var superseded, refused = ended(nil), ended(ErrBusy)

func newEntry[T any](kind *Kind[T], source string, pool *poolContent[T]) *entry[T] {
	e := &entry[T]{kind: kind, source: source, pool: pool}
	e.state.Store(&state[T]{})
	return e
}

func (e *entry[T]) isFile() bool { return !agents.IsURL(e.source) }

func (e *entry[T]) status(s *state[T], now time.Time) Status[T] {
	return Status[T]{s.value, State{s.usable(now, e.kind.MaxStale), s.Fetched, s.FreshUntil, s.err}}
}

func (e *entry[T]) markUsed(now time.Time) {
	if e.used.Load() != now.Unix() { // writing each time would make the cores contend
		e.used.Store(now.Unix())
	}
}

// lookup waits for the network only when the cache cannot answer, and then for one fetch.
func (e *entry[T]) lookup(ctx context.Context, f *Fetcher, demand Demand, found func(*T) bool) error {
	var last result
	for {
		s, now := e.state.Load(), time.Now()
		switch {
		case s.usable(now, e.kind.MaxStale) && found(s.value):
			e.markUsed(now)
			e.refreshIfDue(f, s, now)
			return nil
		case last.fetched:
			e.noteMiss(now)
			return s.missError()
		case last.err != nil:
			return last.err
		}

		u := e.demand(f, s, demand, now)
		if u == nil {
			return s.missError()
		}
		select {
		case <-u.done:
			last = u.result
		case <-ctx.Done():
			return ErrUnavailable
		}
	}
}

func (e *entry[T]) noteMiss(now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if now.Sub(e.missed) >= missInterval {
		e.missed = now
	}
}

// demand joins or starts an update for a caller to whom the state that it has seen is of no use.
// It returns nil if the back-off or missInterval forbids one.
func (e *entry[T]) demand(f *Fetcher, seen *state[T], demand Demand, now time.Time) *update {
	e.mu.Lock()
	defer e.mu.Unlock()
	usable := seen.usable(now, e.kind.MaxStale)
	switch {
	case e.state.Load() != seen:
		return superseded
	case e.running.Load() != nil:
		return e.running.Load()
	case seen.err != nil && now.Before(seen.due), usable && now.Sub(e.missed) < missInterval:
		return nil
	}
	u := e.start(f, demand)
	if usable && u != refused {
		e.missed = now
	}
	return u
}

// maintain refreshes the entry if that is due and it was used within idle. It reports whether it
// started an update.
func (e *entry[T]) maintain(f *Fetcher, idle time.Duration) bool {
	now := time.Now()
	return now.Sub(time.Unix(e.used.Load(), 0)) <= idle && e.refreshIfDue(f, e.state.Load(), now)
}

// refreshIfDue starts an update in the background if it is time for one, and reports whether it did.
func (e *entry[T]) refreshIfDue(f *Fetcher, seen *state[T], now time.Time) bool {
	if now.Before(seen.due) || now.Before(seen.postponedUntil) || e.running.Load() != nil {
		return false
	}
	if !e.mu.TryLock() { // a request never waits for this: the next one, or the next tick, will do it
		return false
	}
	defer e.mu.Unlock()
	return e.running.Load() == nil && e.state.Load() == seen && e.start(f, Demand{Background: true}) != refused
}

func (e *entry[T]) refresh(ctx context.Context, f *Fetcher) error {
	for {
		e.mu.Lock()
		u := e.running.Load()
		ours := u == nil // an earlier fetch may predate what the caller wants to see
		if ours {
			u = e.start(f, Demand{})
		}
		e.mu.Unlock()
		select {
		case <-u.done:
		case <-ctx.Done():
			return ctx.Err()
		}
		if ours && (u.fetched || u.err != nil) {
			return u.err
		}
	}
}

// start begins an update, which belongs to no request and no config: neither a disconnect nor a
// reload ends it. The caller holds e.mu, and no update is running.
func (e *entry[T]) start(f *Fetcher, demand Demand) *update {
	s, u := e.state.Load(), &update{done: make(chan struct{})}
	if s.value == nil && !s.notStored && e.isStored(f) {
		go e.restoreOrFetch(f, u, s, demand)
	} else if next, admitted := e.admit(f, s, demand); admitted {
		go e.fetchAndSave(f, u, s)
	} else {
		e.state.Store(next)
		return refused
	}
	e.running.Store(u)
	return u
}

// admit asks the pool for a fetch slot, and returns the state that follows from its answer.
func (e *entry[T]) admit(f *Fetcher, s *state[T], demand Demand) (next *state[T], admitted bool) {
	admitted, outage := e.pool.admit(e.source, demand)
	if outage {
		return s.postponed(f.timeout), false
	}
	return s, admitted
}

// restoreOrFetch asks for a fetch slot only if storage has no copy.
func (e *entry[T]) restoreOrFetch(f *Fetcher, u *update, previous *state[T], demand Demand) {
	s := e.restore(f, previous)
	if s.value != nil {
		e.finish(f, u, s, result{})
		return
	}
	s, admitted := e.admit(f, s, demand)
	if !admitted {
		e.finish(f, u, s, result{err: ErrBusy})
		return
	}
	e.fetchAndSave(f, u, s)
}

// fetchAndSave gives back the fetch slot that its caller took.
func (e *entry[T]) fetchAndSave(f *Fetcher, u *update, previous *state[T]) {
	next := e.fetch(f, previous)
	e.pool.release(e.source)
	e.finish(f, u, next, result{fetched: true, err: next.err})
	if next.err == nil && e.isStored(f) {
		e.save(f)
	}
}

func (e *entry[T]) finish(f *Fetcher, u *update, next *state[T], r result) {
	e.mu.Lock()
	previous := e.state.Swap(next)
	if e.isFile() && e.kind.lastGood(next) != e.kind.lastGood(previous) {
		f.fileChanges.Add(1)
	}
	e.running.Store(nil)
	e.mu.Unlock()
	e.pool.reweigh(e.source)
	u.result = r
	close(u.done)
}
