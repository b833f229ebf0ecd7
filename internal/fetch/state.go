package fetch

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"time"
)

// Retries after a failed fetch start at minBackoff and double up to maxBackoff.
const minBackoff, maxBackoff = 2 * time.Second, 5 * time.Minute

// state is replaced whole, so that lookups need no lock.
type state[T any] struct {
	value *T // nil until something has loaded
	response
	notStored bool // storage has answered, and has no good copy

	due            time.Time // of the next refresh or retry
	postponedUntil time.Time // after a limit refused a fetch

	err      error // of the last fetch
	failures int
	// outageUntil is when the last failure or refusal stops being a reason to use a stale copy.
	outageUntil time.Time
}

// response is a fetched document with what HTTP caching needs. It is part of the stored format.
type response struct {
	Body       []byte      `json:"body"`
	Header     http.Header `json:"header"`
	Fetched    time.Time   `json:"fetched"`
	FreshUntil time.Time   `json:"fresh_until"`
}

// usable reports whether the value may answer a lookup: it is fresh, or a recent attempt to refresh
// it came to nothing.
func (s *state[T]) usable(now time.Time, maxStale time.Duration) bool {
	if s.value == nil {
		return false
	}
	if now.Before(s.FreshUntil) || maxStale == Forever {
		return true
	}
	return now.Before(s.outageUntil) && now.Sub(s.FreshUntil) < maxStale
}

func (s *state[T]) missError() error {
	if s.value == nil || s.err != nil {
		return ErrUnavailable // it may well be listed by now
	}
	return ErrNotListed
}

// fetchMargin is how long it can take from the moment that a fetch is due until its outcome is known.
func fetchMargin(timeout time.Duration) time.Duration { return timeout + 3*Tick }

// fresh returns the state after a good fetch. Its refresh is due early enough to time out before
// expiry, so that no request has to wait.
func fresh[T any](value *T, r response, timeout time.Duration) *state[T] {
	lifetime := r.FreshUntil.Sub(r.Fetched)
	lead := min(max(lifetime/10, fetchMargin(timeout)), lifetime/2)
	return &state[T]{value: value, response: r, due: r.FreshUntil.Add(-lead - rand.N(lifetime/10))}
}

// failed returns the state after a failed fetch, which keeps the value: an outage is no evidence
// that anything was withdrawn.
func (s *state[T]) failed(err error, timeout time.Duration) *state[T] {
	wait := min(minBackoff<<min(s.failures, 10), maxBackoff)
	wait -= rand.N(wait / 4)
	if failure, ok := errors.AsType[*fetchError](err); ok {
		wait = min(max(wait, failure.retryAfter), maxBackoff)
	}
	next := *s
	next.err, next.failures = err, s.failures+1
	next.due = time.Now().Add(wait)
	next.outageUntil = next.due.Add(fetchMargin(timeout))
	return &next
}

// postponed returns the state after a limit refused a fetch. That is no more evidence against the
// value than an outage is.
func (s *state[T]) postponed(timeout time.Duration) *state[T] {
	next := *s
	next.postponedUntil = time.Now().Add(Tick)
	if until := next.postponedUntil.Add(fetchMargin(timeout)); until.After(s.outageUntil) {
		next.outageUntil = until
	}
	return &next
}
