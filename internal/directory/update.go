package directory

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Retries after a failed fetch start at minBackoff and double up to maxBackoff.
const minBackoff, maxBackoff = 2 * time.Second, 5 * time.Minute

// update returns the document's next state. Only one runs at a time.
func (d *Document[T]) update(f *Fetcher) *state[T] {
	previous := d.state.Load()
	if previous.value == nil && previous.err == nil {
		if stored := d.restore(f); stored != nil {
			return stored
		}
	}

	next, err := d.fetch(f, previous)
	switch {
	case err != nil:
		next = previous.failed(err, f.timeout)
		f.observe("failed")
	case next.unchanged:
		f.observe("not_modified")
	default:
		f.observe("ok")
	}
	d.logChange(f, previous, next)
	return next
}

func (d *Document[T]) fetch(f *Fetcher, previous *state[T]) (*state[T], error) {
	r, err := f.get(d.source, d.format.request(d.source), d.pool != nil, previous.response)
	if err != nil {
		return nil, err
	}
	next := &state[T]{value: previous.value, response: r}
	if !r.unchanged {
		if next.value, err = d.format.parse(r.Body); err != nil {
			return nil, fmt.Errorf("%s%w", r.typeHint(), err)
		}
	}
	// Refresh early enough for a fetch to time out before expiry, so that no request has to wait.
	lifetime := r.FreshUntil.Sub(r.Fetched)
	lead := min(max(lifetime/10, f.timeout+3*Tick), lifetime/2)
	next.due = r.FreshUntil.Add(-lead - rand.N(lifetime/10))
	return next, nil
}

// failed returns the state after a failed fetch, which keeps the value: an outage is no evidence
// that a key was withdrawn.
func (s *state[T]) failed(err error, timeout time.Duration) *state[T] {
	next := *s
	next.err, next.failures, next.restored = err, s.failures+1, false

	wait := min(minBackoff<<min(s.failures, 10), maxBackoff)
	wait -= rand.N(wait / 4)
	if status, ok := errors.AsType[*statusError](err); ok {
		wait = min(max(wait, status.retryAfter), maxBackoff)
	}
	next.due = time.Now().Add(wait)
	next.forgetAt = next.due.Add(timeout + 3*Tick) // by then a document in use has had its retry
	return &next
}

// logChange writes a line when the document starts failing or recovers, or has new bad entries.
func (d *Document[T]) logChange(f *Fetcher, previous, next *state[T]) {
	log := func(level zapcore.Level, message string, fields ...zap.Field) {
		if d.pool != nil && !d.pool.mayLog() {
			level = zap.DebugLevel
		}
		f.logger.Log(level, d.format.noun+" "+message, append(fields, zap.String("url", d.source))...)
	}
	switch {
	case next.err != nil && previous.err == nil:
		fields := []zap.Field{zap.Error(next.err)}
		if next.usable(time.Now()) {
			fields = append(fields, zap.Time("cached_copy_used_until", next.FreshUntil.Add(maxStale)))
		}
		log(zap.WarnLevel, "is failing", fields...)
	case next.err == nil && previous.err != nil:
		log(zap.InfoLevel, "has recovered", zap.Int("failed_fetches", previous.failures))
	}
	if next.value != previous.value {
		skipped := d.format.skipped(next.value)
		if skipped != "" && (previous.value == nil || skipped != d.format.skipped(previous.value)) {
			log(zap.WarnLevel, "has entries that were skipped", zap.String("skipped", skipped))
		}
	}
}
