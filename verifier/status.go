package verifier

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/internal/signature"
)

// SourceKind says what a [Source] holds.
type SourceKind string

// The kinds of source.
const (
	SourceAgent      SourceKind = "agent"         // The key set of a bot in the config.
	SourceCatalog    SourceKind = "catalog"       // The key set of a bot in the catalog.
	SourceKey        SourceKind = "key"           // A file of pinned keys.
	SourceClientCert SourceKind = "client_cert"   // The roots of a bot's client certificates.
	SourceUserAgent  SourceKind = "user_agent"    // A token by which a bot is claimed.
	SourceAddresses  SourceKind = "addresses"     // A list or a range of a bot's addresses.
	SourceReverseDNS SourceKind = "reverse_dns"   // A suffix of the PTR names of a bot's addresses.
	SourceRegistry   SourceKind = "registry_list" // A list of agents.
	SourceRegistered SourceKind = "registry"      // The key set of an agent that a registry lists.
	SourceDiscovered SourceKind = "discovered"    // The key set of an agent that is on no list.
	SourceCAFile     SourceKind = "ca_file"       // The roots for fetches.
	SourceRobots     SourceKind = "robots"        // A site's robots.txt.
)

// Revocable reports whether the source is a file of keys or roots. Such a file stops counting as soon
// as it cannot be read, whereas the last good copy of any other source stands in for it.
func (k SourceKind) Revocable() bool {
	return k == SourceKey || k == SourceClientCert || k == SourceCAFile
}

// Source is something that verdicts rest on, such as a key set or an address list, at one moment.
type Source struct {
	Kind SourceKind
	// Bot is the name of the bot that it proves, if that has one, and Agent is the bot's URL for a key set.
	Bot, Agent string
	// BuiltIn is set by [Store.Sources] if the bot comes from the catalog, and the config does not name it.
	BuiltIn bool
	// Location is the URL (with the values in its query hidden), file, range, suffix or token.
	Location string
	// Keys are those of a key set or a key file, and Entries counts those of a list.
	Keys    []Key
	Entries int

	// Usable means that there is a copy which is fresh, or which stands in for one that cannot be had.
	Usable bool
	// Fetched and FreshUntil are zero for what the config states, and for what has not been fetched.
	Fetched, FreshUntil time.Time
	// Err is why the last fetch or reading failed, or nil if it did not.
	Err error

	origin source
}

// Key describes a public key.
type Key struct {
	Thumbprint, Algorithm string
	// NotBefore and Expires are zero if the key does not state them.
	NotBefore, Expires time.Time
}

// Refreshable reports whether the source is fetched or read, as opposed to stated in the config.
func (s *Source) Refreshable() bool { return s.origin.document != nil }

// source can say what state a [Source] is in now.
type source struct {
	describe func() Source
	document refresher // nil for what the config states
}

type refresher interface {
	Refresh(ctx context.Context) error
}

func (s source) now() Source {
	described := s.describe()
	described.origin = s
	return described
}

func fixedSource(s Source) source {
	s.Usable = true
	return source{describe: func() Source { return s }}
}

func documentSource[T any](fixed Source, document *fetch.Document[T], describe func(*Source, *T)) source {
	return source{document: document, describe: func() Source {
		s, status := fixed, document.Status()
		s.Location, s.Usable, s.Fetched, s.FreshUntil, s.Err = document.Source(), status.Usable, status.Fetched, status.FreshUntil, status.Err
		if s.Kind.Revocable() && s.Err != nil {
			s.Usable = false
			return s
		}
		if status.Value != nil && describe != nil {
			describe(&s, status.Value)
		}
		return s
	}}
}

func describeKeys(s *Source, set *keys.Set) {
	for _, key := range set.Keys {
		s.Keys = append(s.Keys, Key{key.Thumbprint, string(key.Algorithms[0]), key.NotBefore, key.Expires})
	}
}

func describeRanges(s *Source, ranges *address.Ranges) { s.Entries = ranges.Len() }

func describeRegistry(s *Source, registry *agents.Registry) { s.Entries = len(registry.URLs) }

func (s *Store) allTrusts() []*trust {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.trusts))
}

// Sources returns what the store's verifiers rest on, each once and in no particular order. It
// fetches nothing. The agents of registries and of discovery are too many to list; see [Store.Unnamed].
func (s *Store) Sources() []Source {
	type identity struct {
		kind                 SourceKind
		bot, agent, location string
		document             refresher
	}
	var list []Source
	seen := map[identity]bool{}
	add := func(source Source) {
		if id := (identity{source.Kind, source.Bot, source.Agent, source.Location, source.origin.document}); !seen[id] {
			seen[id] = true
			list = append(list, source)
		}
	}
	s.mu.Lock()
	others := slices.Collect(maps.Values(s.others))
	s.mu.Unlock()
	for _, origin := range others {
		add(origin.now())
	}
	for _, t := range s.allTrusts() {
		for _, origin := range t.sources {
			source := origin.now()
			if bot := t.named(source.Bot); bot != nil {
				source.BuiltIn = bot.builtIn
			}
			add(source)
		}
	}
	return list
}

// Unnamed returns the cached key sets of the registry agent or discovered agent with this URL.
func (s *Store) Unnamed(url string) (list []Source) {
	id := agentID(url)
	s.mu.Lock()
	pools := maps.Clone(s.pools)
	s.mu.Unlock()
	for kind, pool := range pools {
		for _, set := range pool.Sets(id) {
			list = append(list, documentSource(Source{Kind: kind, Agent: id}, set, describeKeys).now())
		}
	}
	return list
}

// Unlisted reports whether any of the store's verifiers neither lists nor denies the agent with this ID.
func (s *Store) Unlisted(agent string) bool {
	return slices.ContainsFunc(s.allTrusts(), func(t *trust) bool { return t.signers.Listed[agent] == nil && !t.denied[agent] })
}

// Refresh fetches or reads the sources now, and returns them as they then are. The Err of each is
// nil only if it was fetched.
func (s *Store) Refresh(ctx context.Context, sources []Source) []Source {
	var fetches errgroup.Group
	fetches.SetLimit(32)
	outcomes := map[refresher]*error{} // several bots may share one list
	for _, source := range sources {
		if source.Kind == SourceCAFile { // which the fetches need
			outcomes[source.origin.document] = new(source.origin.document.Refresh(ctx))
		}
	}
	for _, source := range sources {
		if document := source.origin.document; document != nil && outcomes[document] == nil {
			outcome := new(error)
			outcomes[document] = outcome
			fetches.Go(func() error {
				*outcome = document.Refresh(ctx)
				return nil
			})
		}
	}
	_ = fetches.Wait() // each has its own outcome
	refreshed := make([]Source, len(sources))
	for i, source := range sources {
		refreshed[i] = source.origin.now()
		if outcome := outcomes[source.origin.document]; outcome != nil {
			refreshed[i].Err = *outcome
		}
	}
	return refreshed
}

// Usage is what a store holds at one moment.
type Usage struct {
	// RegisteredKeySets and DiscoveredKeySets count the cached key sets of agents without a name.
	RegisteredKeySets, DiscoveredKeySets int
	// Nonces counts those in memory, and NonceShares says whose they are.
	Nonces      int
	NonceShares []NonceShare
	// NonceStoreErr is why a shared nonce store failed when it was last used, or nil if it did not.
	NonceStoreErr error
	// BodyBytes is the memory of the bodies whose digests are being checked, and TableBytes is that
	// of the process's precomputed Ed25519 tables.
	BodyBytes, TableBytes int
}

// NonceShare says how much of its part of the nonces in memory a bot has used.
type NonceShare struct {
	// Bot is the bot's name. It is empty for an agent of a registry, which has its URL in Agent
	// instead. Both are empty for the one share of all discovered agents.
	Bot, Agent  string
	Held, Limit int
}

// Usage fetches nothing.
func (s *Store) Usage() Usage {
	usage := Usage{Nonces: s.kept.nonces.Len(), BodyBytes: s.kept.bodies.Held(), TableBytes: signature.TableBytes()}
	for _, fill := range s.kept.nonces.Fill() {
		share := NonceShare{Agent: fill.Name, Held: fill.Held, Limit: fill.Limit}
		if fill.Class == replay.Named {
			share.Bot, share.Agent = fill.Name, ""
		}
		usage.NonceShares = append(usage.NonceShares, share)
	}
	if outage := s.nonces.outage.Load(); outage != nil {
		usage.NonceStoreErr = *outage
	}
	s.mu.Lock()
	registered, discovered := s.pools[SourceRegistered], s.pools[SourceDiscovered]
	s.mu.Unlock()
	if registered != nil {
		usage.RegisteredKeySets = registered.Len()
	}
	if discovered != nil {
		usage.DiscoveredKeySets = discovered.Len()
	}
	return usage
}

// ProbeNonceStore returns why a shared nonce store cannot record a nonce now, or nil if it can or if
// there is none. It records one fixed nonce, and so needs no further permission.
func (s *Store) ProbeNonceStore(ctx context.Context) error {
	if !s.nonces.shared {
		return nil
	}
	now := time.Now()
	err := s.nonces.store.Record(ctx, &replay.Use{
		Nonce: replay.NewNonce("", "probe"), Created: now, Expires: now, Now: now, Skew: max(time.Duration(s.nonces.maxSkew.Load()), time.Second),
	})
	if unreachable, ok := errors.AsType[*replay.Unreachable](err); ok {
		return unreachable.Cause
	}
	if errors.Is(err, replay.ErrReplayed) {
		return nil
	}
	return err
}
