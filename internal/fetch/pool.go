package fetch

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// PoolKind sets the limits of a [Pool]. Like a [Kind], it is told from others by its address.
type PoolKind[T any] struct {
	Kind *Kind[T]
	// Past MaxCount documents or MaxBytes, the least used go.
	MaxCount, MaxBytes int
	// Size is an upper estimate of the memory that a value holds, in bytes.
	Size func(*T) int
	// MaxFetches is how many fetches may run at once.
	MaxFetches int
	// NewThrottle, if set, makes the pool's limit on the rate of fetches.
	NewThrottle func() Throttle
	// Idle is how long after its last use a document is kept fresh.
	Idle time.Duration
	// Untrusted means that anyone can fill the pool. It is then not stored, and logs at debug level only.
	Untrusted bool
}

// Throttle limits the rate of a pool's fetches.
type Throttle interface {
	// Allow reports whether the URL may be fetched now, and if so counts the fetch.
	Allow(url agents.URL, demand Demand) bool
}

// Demand says who wants a fetch.
type Demand struct {
	// Background means that nobody is waiting for it.
	Background bool
	// Client is the address of whoever is waiting. It is invalid if that is unknown.
	Client netip.Addr
}

// Pool is one config's handle on documents at URLs that the operator did not choose. They are fetched
// from public addresses only, and past the pool's limits a fetch is refused, never queued.
type Pool[T any] struct {
	fetcher *Fetcher
	content *poolContent[T]
}

// poolContent is the part of a pool that outlives a config. A nil one limits nothing, and is what an
// entry outside any pool has.
type poolContent[T any] struct {
	kind     *PoolKind[T]
	entries  weightedCache
	slots    *slots
	throttle Throttle
	logs     *rate.Limiter
}

// OpenPool returns f's pool of this kind. Its content is shared with the configs that allow the same networks.
func OpenPool[T any](f *Fetcher, kind *PoolKind[T]) *Pool[T] {
	return share(f, identity{kind, f.policy}, kind.newContent, func(content *poolContent[T]) *Pool[T] { return &Pool[T]{f, content} })
}

func (k *PoolKind[T]) newContent() *poolContent[T] {
	p := &poolContent[T]{
		kind:    k,
		entries: newWeightedCache(k.evenShare() * k.MaxCount),
		slots:   newSlots(k.MaxFetches),
		logs:    rate.NewLimiter(rate.Every(time.Minute), 20),
	}
	if k.NewThrottle != nil {
		p.throttle = k.NewThrottle()
	}
	return p
}

func (k *PoolKind[T]) evenShare() int { return k.MaxBytes / k.MaxCount }

// weight holds both of a pool's limits, because no entry weighs less than an even share.
func (e *entry[T]) weight() uint32 {
	return uint32(max(e.pool.kind.evenShare(), e.pool.kind.footprint(e)))
}

// footprint is an upper estimate of the memory that an entry holds.
func (k *PoolKind[T]) footprint(e *entry[T]) int {
	const fixed = 2048
	s := e.state.Load()
	size := fixed + 2*len(e.source) + len(s.Header)*maxKeptHeaderBytes + cap(s.Body) + len(s.Body)
	if s.value != nil {
		size += k.Size(s.value)
	}
	return size
}

// Lookup is [Document.Lookup] for the document at url. The client is who asks, or invalid if that is unknown.
func (p *Pool[T]) Lookup(ctx context.Context, url agents.URL, client netip.Addr, found func(*T) bool) error {
	source, entries := url.String(), p.content.entries
	cached, ok := entries.GetIfPresent(source)
	if !ok {
		cached, _ = entries.SetIfAbsent(source, newEntry(p.content.kind.Kind, source, p.content))
	}
	e := cached.(*entry[T])
	err := e.lookup(ctx, p.fetcher, Demand{Client: client}, found)
	if s := e.state.Load(); errors.Is(err, ErrBusy) && s.value == nil && s.err == nil {
		entries.Invalidate(source) // a URL that was never tried does not get to displace others
	}
	return err
}

// Documents returns the cached documents whose URL, without its query, is id.
func (p *Pool[T]) Documents(id string) []*Document[T] {
	var documents []*Document[T]
	for url, e := range p.content.entries.All() {
		if withoutQuery, _, _ := strings.Cut(url, "?"); withoutQuery == id {
			documents = append(documents, &Document[T]{fetcher: p.fetcher, entry: e.(*entry[T])})
		}
	}
	slices.SortFunc(documents, func(a, b *Document[T]) int { return strings.Compare(a.entry.source, b.entry.source) })
	return documents
}

// Len returns how many documents are cached.
func (p *Pool[T]) Len() int {
	p.content.entries.CleanUp()
	return p.content.entries.EstimatedSize()
}

// maintain needs no allowance, as the pool has limits of its own.
func (p *Pool[T]) maintain(*int) {
	for _, e := range p.content.entries.All() {
		e.(*entry[T]).maintain(p.fetcher, p.content.kind.Idle)
	}
}

// admit takes a slot for one fetch, which release gives back. If it takes none, it says whether the
// refusal counts as an outage, in which a stale copy is used.
func (p *poolContent[T]) admit(source string, demand Demand) (admitted, outage bool) {
	if p == nil {
		return true, false
	}
	url, _ := agents.Parse(source) // it came from an agents.URL
	if !p.slots.take(url, demand.Background) {
		return false, true
	}
	if p.throttle != nil && !p.throttle.Allow(url, demand) {
		p.slots.release(url)
		// A client could otherwise bring back a withdrawn key by using up its own rate.
		return false, demand.Background
	}
	return true, false
}

func (p *poolContent[T]) release(source string) {
	if p != nil {
		url, _ := agents.Parse(source)
		p.slots.release(url)
	}
}

func (p *poolContent[T]) reweigh(source string) {
	if p != nil {
		p.entries.reweigh(source)
	}
}

func (p *poolContent[T]) mayLog() bool { return p == nil || (!p.kind.Untrusted && p.logs.Allow()) }
