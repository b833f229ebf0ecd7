package address

import (
	"hash/maphash"
	"math"
	"net/netip"
	"sync"
	"time"
)

const (
	// A Yes is renewed in the background during its last hour, so a busy crawler never waits for DNS.
	keepYes, renewYes = 24 * time.Hour, 23 * time.Hour
	keepNo            = time.Hour
	keepUnknown       = time.Minute
	// While DNS gives no answer, a Yes outlasts its expiry by as long as a failing list does.
	maxStaleYes = 7 * 24 * time.Hour

	// The cache holds cacheSize proved addresses, and as many other answers.
	cacheSize, cacheShards = 32768, 64
)

var seed = maphash.MakeSeed()

// A question is an address and a hash of the suffixes, since one bot's No is not another's.
type question struct {
	addr     [16]byte
	suffixes uint64
}

func newQuestion(addr netip.Addr, suffixes []string) question {
	q := question{addr: addr.As16()}
	for _, suffix := range suffixes {
		q.suffixes += maphash.String(seed, suffix)
	}
	return q
}

// A record is a cached answer. Its times count from the Resolver's start. The zero record has expired.
type record struct {
	answer     Answer
	renew      time.Duration // when to ask again, in the background
	expires    time.Duration // when a request must wait for that
	staleUntil time.Duration // until when a Yes stands in for a lookup that fails
}

// fallback returns the answer to give if DNS cannot be asked, or does not reply.
func (r record) fallback(now time.Duration) Answer {
	if now < r.staleUntil {
		return Yes
	}
	return Unknown
}

// after returns the record that replaces r once a lookup has ended.
func (r record) after(answer Answer, now time.Duration) record {
	switch {
	case answer == Yes:
		return record{Yes, now + renewYes, now + keepYes, now + keepYes + maxStaleYes}
	case answer == No:
		return record{No, now + keepNo, now + keepNo, 0}
	case r.fallback(now) == Yes:
		// The retries run in the background, so that an outage does not slow the crawler.
		return record{Yes, now + keepUnknown, min(now+keepYes-renewYes, r.staleUntil), r.staleUntil}
	}
	return record{Unknown, now + keepUnknown, now + keepUnknown, 0}
}

// A cache keeps proved addresses apart from the rest, so that no flood of claims displaces them.
type cache [cacheShards]shard

type shard struct {
	mu             sync.RWMutex
	proved, others map[question]record
}

func (c *cache) shard(q question) *shard { return &c[maphash.Bytes(seed, q.addr[:])%cacheShards] }

func (c *cache) get(q question) record {
	s := c.shard(q)
	s.mu.RLock()
	defer s.mu.RUnlock()
	if found, ok := s.proved[q]; ok {
		return found
	}
	return s.others[q]
}

func (c *cache) put(q question, r record) {
	s := c.shard(q)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.proved == nil {
		s.proved, s.others = map[question]record{}, map[question]record{}
	}
	delete(s.proved, q)
	delete(s.others, q)
	records := s.others
	if r.answer == Yes {
		records = s.proved
	}
	if len(records) >= cacheSize/cacheShards {
		delete(records, firstToExpire(records))
	}
	records[q] = r
}

func firstToExpire(records map[question]record) (first question) {
	soonest := time.Duration(math.MaxInt64)
	for q, r := range records {
		if r.expires < soonest {
			first, soonest = q, r.expires
		}
	}
	return first
}
