package verifier

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keyset"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
)

// StoreConfig configures a [Store]. The zero value keeps everything in memory, and trusts the
// system's certificate authorities and resolver.
type StoreConfig struct {
	// CAFile holds PEM roots to trust for fetches, besides the system's. It is read again every minute.
	CAFile string
	// AllowNetworks are the non-public ranges from which the keys of registry and discovered agents
	// may be fetched. The URLs in a Config may be anywhere.
	AllowNetworks []netip.Prefix
	// FetchTimeout bounds one fetch, from the dial to the last byte. Default: 5 seconds.
	FetchTimeout time.Duration
	// Resolvers are the DNS servers (host:port) to ask about crawlers' addresses. Default: the system's.
	Resolvers []string
	// Deny lists agent URLs and key thumbprints that verify on none of the store's verifiers.
	Deny []string

	// Storage keeps fetched key sets and lists through a restart, for use while their servers are down.
	Storage Storage
	// Nonces shares nonces among several servers; package redisstore provides one. The caller closes
	// it. By default nonces are kept in memory.
	Nonces NonceStore
	// NonceFile is where the nonces in memory are saved by Close, to be read by the next NewStore.
	// Without it, a signature that has not expired works once more after a restart.
	NonceFile string

	// Logger is told of outages and of likely mistakes in the config. Default: [slog.Default].
	Logger *slog.Logger
	// OnFetch, if set, is told the outcome of each fetch: "ok", "not_modified" or "failed".
	OnFetch func(outcome string)
	// Transport, if set, carries all fetches in place of the network. No address is checked then.
	Transport http.RoundTripper

	// Previous is the store that this one replaces, when a program reloads its config. The two share
	// their cached documents, DNS answers and nonces. Close it after the new verifiers are made.
	Previous *Store
	// Paused delays all background work until Start, for a program that may only be checking its config.
	Paused bool
}

// Storage keeps values through a restart. It must be safe for concurrent use.
type Storage interface {
	// Load returns an error that wraps [io/fs.ErrNotExist] for a key that was never stored.
	Load(ctx context.Context, key string) ([]byte, error)
	Store(ctx context.Context, key string, value []byte) error
}

// NonceStore remembers nonces. Its implementation is in package redisstore.
type NonceStore = replay.Store

// Store fetches, caches and refreshes key sets and lists, and remembers nonces, for any number of
// verifiers. It holds no trust: a cached key proves nothing until a verifier's own config leads to it.
type Store struct {
	kept     *kept
	fetcher  *fetch.Fetcher
	resolver *address.Resolver
	servers  []string // that resolver asks
	nonces   *nonces
	denied   map[string]bool
	logger   *slog.Logger

	building sync.Mutex // held while a trust is made, which may read files
	mu       sync.Mutex
	trusts   map[string]*trust
	pools    map[SourceKind]*keyset.Pool
	others   map[refresher]source // that belong to no bot

	start, end sync.Once
	stop       chan struct{}
	running    sync.WaitGroup
}

// kept is what a store hands on to its successor. It holds nothing that belongs to one config.
type kept struct {
	documents fetch.Cache
	nonces    *replay.Memory
	bodies    digest.Budget

	stores  atomic.Int32 // that are not closed yet
	started atomic.Bool  // whether any of them has run
}

// NewStore returns a store whose background work has started, unless the config says Paused. A
// mistake in the config gives a [*ConfigError].
func NewStore(config StoreConfig) (*Store, error) {
	if config.FetchTimeout < 0 {
		return nil, &ConfigError{Option: "fetch_timeout", Err: errors.New("must be positive")}
	}
	s := &Store{
		servers: config.Resolvers, denied: map[string]bool{}, logger: cmp.Or(config.Logger, slog.Default()),
		trusts: map[string]*trust{}, pools: map[SourceKind]*keyset.Pool{}, others: map[refresher]source{}, stop: make(chan struct{}),
	}
	for _, text := range config.Deny {
		id, err := parseDenied(text)
		if err != nil {
			return nil, &ConfigError{Option: "deny", Value: text, Err: err}
		}
		s.denied[id] = true
	}
	if err := s.inherit(config.Previous); err != nil {
		return nil, err
	}
	if err := s.openFetcher(&config); err != nil {
		return nil, err
	}
	s.nonces = newNonces(&config, s.kept.nonces, s.logger)
	if s.kept.stores.Add(1) == 1 {
		s.nonces.load()
	}
	if !config.Paused {
		s.Start()
	}
	return s, nil
}

// inherit takes over what still applies from the previous store, if there is one.
func (s *Store) inherit(previous *Store) (err error) {
	if previous == nil {
		s.kept = &kept{nonces: replay.NewMemory(replay.Capacity)}
	} else {
		s.kept = previous.kept
	}
	if previous != nil && slices.Equal(previous.servers, s.servers) {
		s.resolver = previous.resolver
		return nil
	}
	if s.resolver, err = address.NewResolver(s.servers); err != nil {
		return &ConfigError{Option: "resolvers", Err: err}
	}
	return nil
}

func (s *Store) openFetcher(config *StoreConfig) error {
	var roots *fetch.Document[x509.CertPool]
	options := fetch.Options{
		Cache: &s.kept.documents, AllowNetworks: config.AllowNetworks, Timeout: config.FetchTimeout,
		Storage: config.Storage, Logger: s.logger, Observe: config.OnFetch, Transport: config.Transport,
	}
	if config.CAFile == "" {
		s.fetcher = fetch.NewFetcher(options)
		return nil
	}
	options.Roots = func() *x509.CertPool { return roots.LastGood() }
	s.fetcher = fetch.NewFetcher(options)
	roots, err := fetch.Open(s.fetcher, extraRootsFile, config.CAFile, fetch.Forever)
	if err != nil {
		return &ConfigError{Option: "ca_file", Err: err}
	}
	s.others[roots] = documentSource(Source{Kind: SourceCAFile}, roots, nil)
	return nil
}

// trustFor returns one trust for all configs that trust the same bots, so that a thousand sites
// with one policy cost little more than one does.
func (s *Store) trustFor(c *Config) (*trust, error) {
	key, err := json.Marshal(struct {
		Bots                        []Bot
		Registries, Deny            []string
		Catalog, Crawlers, Discover bool
	}{c.Bots, c.Registries, c.Deny, c.Catalog, c.Crawlers, c.Discover})
	if err != nil {
		return nil, err
	}
	s.building.Lock()
	defer s.building.Unlock()
	if t := s.trusts[string(key)]; t != nil {
		return t, nil
	}
	t, err := newTrust(c, s)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trusts[string(key)] = t
	return t, nil
}

func (s *Store) usePool(kind SourceKind, open func(*fetch.Fetcher) *keyset.Pool) *keyset.Pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pools[kind] = open(s.fetcher)
	return s.pools[kind]
}

// Start begins the background work of a store that was made Paused. Requests do not depend on it.
func (s *Store) Start() {
	s.start.Do(func() {
		s.kept.started.Store(true)
		s.running.Go(s.maintain)
	})
}

func (s *Store) maintain() {
	ticker := time.NewTicker(fetch.Tick)
	defer ticker.Stop()
	for {
		s.fetcher.Maintain()
		s.nonces.maintain()
		select {
		case <-ticker.C:
		case <-s.stop:
			return
		}
	}
}

// Close ends the background work and, unless a later store has taken them over, saves the nonces.
// The store's verifiers keep working for the requests that are under way.
func (s *Store) Close() (err error) {
	s.end.Do(func() {
		close(s.stop)
		s.running.Wait()
		s.fetcher.Close()
		if s.kept.stores.Add(-1) == 0 && s.kept.started.Load() {
			err = s.nonces.save()
		}
	})
	return err
}
