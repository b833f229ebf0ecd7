// Package keyset finds the keys of agents: in the key sets that a config names, in those that
// registries list, and in those that requests point to. Package fetch keeps them fresh.
package keyset

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

// The errors of lookups. They say nothing about the network, because they may be shown to clients.
var (
	ErrUnknownKey  = errors.New("the agent's key set has no usable key with this keyid")
	ErrUnavailable = errors.New("the agent's key set could not be fetched")
	ErrBusy        = errors.New("a limit on key set fetches was reached")
)

// How long key sets and registries are fresh, and how long past that they outlast an outage.
const minFresh, defaultFresh, maxFresh, maxStale = time.Minute, time.Hour, 24 * time.Hour, 24 * time.Hour

var setKind = &fetch.Kind[keys.Set]{
	Noun:     "directory",
	Accept:   acceptKeySet,
	Limit:    keys.MaxSetBytes,
	Parse:    keys.ParseSet,
	Skipped:  func(set *keys.Set) string { return describeSkipped(len(set.Unusable), set.Unusable...) },
	MinFresh: minFresh, DefaultFresh: defaultFresh, MaxFresh: maxFresh, MaxStale: maxStale,
	RedirectFix: "set the agent's keys_url to trust it",
	Stored:      true,
}

func acceptKeySet(url string) string {
	if strings.HasSuffix(url, agents.WellKnownPath) {
		return agents.MediaType
	}
	return agents.MediaType + ", application/jwk-set+json;q=0.9, application/json;q=0.8"
}

func describeSkipped(count int, first ...error) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%d, starting with %v", count, first[0])
}

// Set is the cached key set at one URL.
type Set = fetch.Document[keys.Set]

// Open is [fetch.Open] for a URL that the operator or the catalog chose. It may be at any address.
func Open(f *fetch.Fetcher, url agents.URL, idle time.Duration) *Set {
	return fetch.OpenURL(f, setKind, url, idle)
}

// Query asks for a key.
type Query struct {
	KeyID string
	// Except holds the keys with this kid that did not make the signature. A set may give one kid to
	// several keys, or may have passed it to a new one.
	Except []*keys.Key
	// Client is who asks, for the limits on discovery. It is invalid if that is unknown.
	Client netip.Addr
}

// Find returns the next key in set that q may mean. If there is none, it waits for one refetch, which
// it makes at most every 30 seconds.
func Find(ctx context.Context, set *Set, q Query) (*keys.Key, error) {
	s := search{Query: q}
	return s.result(set.Lookup(ctx, s.in))
}

// search is a query with the key that it has found.
type search struct {
	Query
	key *keys.Key
}

func (s *search) in(set *keys.Set) bool {
	s.key = set.Find(s.KeyID, s.Except...)
	return s.key != nil
}

func (s *search) result(err error) (*keys.Key, error) {
	switch {
	case err == nil:
		return s.key, nil
	case errors.Is(err, fetch.ErrNotListed):
		return nil, ErrUnknownKey
	case errors.Is(err, fetch.ErrBusy):
		return nil, ErrBusy
	}
	return nil, ErrUnavailable
}

// Probe fetches a key set as a verifier would, and returns the answer whatever its status. The body is
// read only if that is 200.
func Probe(f *fetch.Fetcher, url agents.URL) (*http.Response, []byte, error) {
	return fetch.Probe(f, setKind, url.String())
}
