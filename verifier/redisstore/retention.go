package redisstore

import (
	"sync/atomic"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
)

const (
	// minRetention is how long after its signature expires every node keeps a nonce, however small
	// its clock skew. Raising the skew as far as this can therefore revive nothing.
	minRetention = 5 * time.Minute
	// nodeSkew keeps a nonce for the nodes whose clocks are behind this one's.
	nodeSkew = time.Minute
)

// retention decides how long the server keeps a nonce, and knows when an earlier use of one may
// already be gone. The server cannot tell us that, and a store cannot know what clock skew was in
// force before it was made.
type retention struct{ current atomic.Pointer[period] }

// A period is the time for which nonces have been kept for at least skew after they expire.
type period struct {
	skew  time.Duration // negative until the first use
	since time.Time
}

func newRetention(now time.Time) *retention {
	r := new(retention)
	r.current.Store(&period{skew: -1, since: now})
	return r
}

// ttl returns how long from now the nonce must be kept, or [replay.ErrLate].
func (r *retention) ttl(use *replay.Use, now time.Time) (time.Duration, error) {
	p := r.observe(max(use.Skew, minRetention), now)
	// A signature is valid throughout the second in which it expires.
	late := now.Sub(use.Expires.Add(time.Second))
	if late > use.Skew {
		return 0, replay.ErrLate
	}
	// A record can be gone only if it was written under a skew below late, and such a skew accepted
	// the signature no earlier than Created - late. If that is within this period, there was none.
	if late > minRetention && use.Created.Add(-late).Before(p.since) {
		return 0, replay.ErrLate
	}
	return use.Expires.Add(time.Second).Add(p.skew).Add(nodeSkew).Sub(now), nil
}

// observe returns the period of the largest skew so far, and starts a new one if skew is larger.
func (r *retention) observe(skew time.Duration, now time.Time) *period {
	for {
		old := r.current.Load()
		if skew <= old.skew {
			return old
		}
		next := &period{skew, now}
		if old.skew < 0 {
			next.since = old.since
		}
		r.current.CompareAndSwap(old, next)
	}
}
