package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// The errors of lookups. They say nothing about the network, because they may be shown to clients.
var (
	ErrNotListed   = errors.New("the document does not list it")
	ErrUnavailable = errors.New("the document could not be fetched")
	ErrBusy        = errors.New("a limit on fetches was reached")
)

// Document is one config's handle on a URL or a file. It is safe for concurrent use.
type Document[T any] struct {
	fetcher *Fetcher
	entry   *entry[T]
	idle    atomic.Int64 // a time.Duration
}

// Open returns f's handle on a URL or a file. One kind and source are one document, however often
// they are opened. A URL is not fetched yet. A file is read now, and a bad one is an error that names it.
//
// [Fetcher.Maintain] keeps the document fresh until idle after its last use, or from the start and
// always if idle is [Forever]. The longest time asked for holds.
func Open[T any](f *Fetcher, kind *Kind[T], source string, idle time.Duration) (*Document[T], error) {
	if !agents.IsURL(source) {
		return openFile(f, kind, source, idle)
	}
	if err := kind.CheckURL(source); err != nil {
		return nil, fmt.Errorf("%s: %w", Redact(source), err)
	}
	return openURL(f, kind, source, idle), nil
}

// OpenURL is [Open] for a URL that is known to be good.
func OpenURL[T any](f *Fetcher, kind *Kind[T], url agents.URL, idle time.Duration) *Document[T] {
	return openURL(f, kind, url.String(), idle)
}

// CheckURL reports why [Open] would refuse a URL. The error does not repeat any of it.
func (k *Kind[T]) CheckURL(source string) error {
	u, err := url.Parse(source)
	switch {
	case err != nil || u.Hostname() == "":
		return errors.New("not a URL")
	case u.Scheme == "https", u.Scheme == "http" && k.AllowHTTP:
		return nil
	case k.AllowHTTP:
		return errors.New("the URL must start with https:// or http://")
	}
	return errors.New("the URL must start with https://")
}

func openURL[T any](f *Fetcher, kind *Kind[T], url string, idle time.Duration) *Document[T] {
	d := share(f, identity{kind, url},
		func() *entry[T] { return newEntry(kind, url, nil) },
		func(e *entry[T]) *Document[T] { return &Document[T]{fetcher: f, entry: e} })
	d.keepFresh(idle)
	return d
}

// openFile shares nothing with other configs, so that a reload applies an edit at once.
func openFile[T any](f *Fetcher, kind *Kind[T], path string, idle time.Duration) (*Document[T], error) {
	f.openingFile.Lock()
	defer f.openingFile.Unlock()
	id := identity{kind, path}
	f.mu.Lock()
	d, ok := f.opened[id].(*Document[T])
	f.mu.Unlock()
	if !ok {
		d = &Document[T]{fetcher: f, entry: newEntry(kind, path, nil)}
		if err := d.entry.readFirst(f); err != nil {
			return nil, err
		}
		f.mu.Lock()
		f.opened[id] = d
		f.mu.Unlock()
	}
	d.keepFresh(idle)
	return d, nil
}

func (d *Document[T]) keepFresh(idle time.Duration) {
	d.fetcher.mu.Lock()
	defer d.fetcher.mu.Unlock()
	d.idle.Store(max(d.idle.Load(), int64(idle)))
}

func (d *Document[T]) maintain(allowance *int) {
	idle := time.Duration(d.idle.Load())
	if d.entry.isFile() {
		d.entry.maintain(d.fetcher, idle)
	} else if *allowance > 0 && d.entry.maintain(d.fetcher, idle) {
		*allowance--
	}
}

// Status is a document at one moment.
type Status[T any] struct {
	// Value is the last good copy, or nil if there has been none. It stays the same pointer for as
	// long as the body does not change.
	Value *T
	State
}

// State says how far a document's copy can be relied on.
type State struct {
	// Usable means that the copy is fresh, or that it stands in for one that cannot be had now.
	Usable              bool
	Fetched, FreshUntil time.Time
	// Err is why the last fetch failed, or nil if it did not.
	Err error
}

// Latest returns the last good copy, however old, and the error of the last fetch. With an error, a
// revocable kind has no copy. Unlike Status, it does not read the clock.
func (d *Document[T]) Latest() (*T, error) {
	s := d.entry.state.Load()
	return d.entry.kind.lastGood(s), s.err
}

// LastGood is [Document.Latest] without the error.
func (d *Document[T]) LastGood() *T { return d.entry.kind.lastGood(d.entry.state.Load()) }

// Status takes no lock and has no side effect.
func (d *Document[T]) Status() Status[T] { return d.entry.status(d.entry.state.Load(), time.Now()) }

// Get marks the document as used, and starts a refresh in the background if one is due. It waits, for
// one fetch at most, only if there is no usable copy and no back-off.
func (d *Document[T]) Get(ctx context.Context) Status[T] {
	s, now := d.entry.state.Load(), time.Now()
	d.entry.markUsed(now)
	if status := d.entry.status(s, now); status.Usable {
		d.entry.refreshIfDue(d.fetcher, s, now)
		return status
	}
	_ = d.Lookup(ctx, func(*T) bool { return true }) // the status tells the outcome
	return d.Status()
}

// Lookup returns nil once found has accepted a usable copy. If it accepts none, Lookup waits for one
// refetch, within the back-off and at most every 30 seconds. The error is [ErrNotListed],
// [ErrUnavailable] or [ErrBusy]. Only a lookup that succeeds counts as a use.
func (d *Document[T]) Lookup(ctx context.Context, found func(*T) bool) error {
	return d.entry.lookup(ctx, d.fetcher, Demand{}, found)
}

// RefreshSoon starts a refetch in the background, within the back-off and at most every 30 seconds.
func (d *Document[T]) RefreshSoon() {
	d.entry.demand(d.fetcher, d.entry.state.Load(), Demand{Background: true}, time.Now())
}

// Refresh fetches the document now, whatever its back-off, and waits for the outcome. It returns an
// error unless it did fetch.
func (d *Document[T]) Refresh(ctx context.Context) error { return d.entry.refresh(ctx, d.fetcher) }

// Source returns the path of the file, or the URL as [Redact] leaves it.
func (d *Document[T]) Source() string { return Redact(d.entry.source) }
