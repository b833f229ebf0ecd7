// Package fetch keeps documents fresh: key sets, registries, address lists, robots.txt and the files
// that a config names.
//
// Describe a type of document with a [Kind], and [Open] its URL or file through a [Fetcher], which
// holds what belongs to one config: HTTP clients, storage and a logger. What was fetched lives in a
// [Cache], which outlasts a reload. A [Pool] holds documents at URLs that the operator did not choose.
package fetch

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// DefaultTimeout bounds one fetch, from the dial to the last byte.
	DefaultTimeout = 5 * time.Second
	// Tick is how often [Fetcher.Maintain] should be called.
	Tick = time.Second
	// maxStartsPerTick spreads the first fetches of a very long list of agents.
	maxStartsPerTick = 256
)

// Options configure a [Fetcher]. The zero value works.
type Options struct {
	// Cache is shared with the previous and the next config; nil means a private one.
	Cache *Cache
	// Roots returns the trusted certificate authorities. It is asked for each request, since a CA file
	// may change. Without it, or if it returns nil, they are the system's.
	Roots func() *x509.CertPool
	// AllowNetworks are the non-public ranges that a [Pool] and a redirect may reach.
	AllowNetworks []netip.Prefix
	// Timeout bounds a fetch, the reading of a file and a call to Storage. It defaults to [DefaultTimeout].
	Timeout time.Duration
	// Storage keeps documents through a restart; nil keeps nothing.
	Storage Storage
	// Logger is told of outages and of bad entries; nil logs nothing.
	Logger *slog.Logger
	// Observe, if set, is told the outcome of each fetch of a URL: "ok", "not_modified" or "failed".
	Observe func(outcome string)
	// Transport, if set, carries all fetches in place of the network, with no address check.
	Transport http.RoundTripper
}

// Fetcher is one config's access to the network, storage and log. It is safe for concurrent use.
type Fetcher struct {
	*client
	cache   *Cache
	policy  string // names the addresses that a pool may reach
	storage Storage
	logger  *slog.Logger
	observe func(outcome string)

	storageProblem rate.Sometimes
	openingFile    sync.Mutex // lets a file be read once, without holding mu
	fileChanges    atomic.Uint64

	mu     sync.Mutex
	opened map[identity]handle
	held   []identity // in the cache
	closed bool
}

// handle is a [Document] or a [Pool], of any type.
type handle interface {
	// maintain starts what is due, and takes the fetches of named URLs from the tick's allowance.
	maintain(allowance *int)
}

// NewFetcher does no I/O and starts no goroutine.
func NewFetcher(o Options) *Fetcher {
	o.Timeout = cmp.Or(o.Timeout, DefaultTimeout)
	if o.Observe == nil {
		o.Observe = func(string) {}
	}
	f := &Fetcher{
		client:         newClient(o),
		cache:          cmp.Or(o.Cache, new(Cache)),
		policy:         fmt.Sprint("public", o.AllowNetworks),
		storage:        o.Storage,
		logger:         cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		observe:        o.Observe,
		storageProblem: rate.Sometimes{Interval: time.Hour},
		opened:         map[identity]handle{},
	}
	f.cache.once.Do(f.cache.init)
	return f
}

// FileChanges counts the times that [Document.LastGood] has changed for a file opened through f. What
// is derived from many files is up to date for as long as the count stays the same.
func (f *Fetcher) FileChanges() uint64 { return f.fileChanges.Load() }

// Maintain starts the refreshes and retries that are due among the documents and pools opened
// through f. It waits for none of them.
func (f *Fetcher) Maintain() {
	f.mu.Lock()
	handles := slices.Collect(maps.Values(f.opened))
	f.mu.Unlock()
	allowance := maxStartsPerTick
	for _, h := range handles {
		h.maintain(&allowance)
	}
}

// Close lets go of f's documents in the cache. Its handles keep working for requests under way.
func (f *Fetcher) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range f.held {
		f.cache.release(id)
	}
	f.held, f.closed = nil, true
}

// share returns f's one handle with this identity. If f has none, it wraps the content that another
// config left in the cache, or else new content.
func share[H handle, C any](f *Fetcher, id identity, create func() C, wrap func(C) H) H {
	f.mu.Lock()
	defer f.mu.Unlock()
	if h, ok := f.opened[id].(H); ok {
		return h
	}
	h := wrap(hold(f.cache, id, create))
	f.opened[id] = h
	if f.closed {
		f.cache.release(id)
	} else {
		f.held = append(f.held, id)
	}
	return h
}
