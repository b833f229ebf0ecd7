package webbotauth

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/directory"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/pemcerts"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

func init() { caddy.RegisterModule(new(Keystore)) }

const appID = "web_bot_auth"

const (
	// catalogIdle is how long after its last request a catalog agent's keys are kept fresh.
	catalogIdle = 24 * time.Hour
	// maxStartsPerTick spreads the first fetches of a very long list of agents.
	maxStartsPerTick = 256
)

// Keystore is the app that all web_bot_auth handlers share. It fetches and caches key sets and
// registries, and remembers nonces. It holds no trust: each handler has its own list.
// It exists whether or not it is configured.
type Keystore struct {
	// CAFile holds PEM roots for fetches and for a rediss:// store, besides the system's.
	CAFile string `json:"ca_file,omitempty"`
	// AllowNetworks are non-public ranges (CIDR) where registry and discovered agents may be.
	AllowNetworks []string `json:"allow_networks,omitempty"`
	// Deny lists URLs and key thumbprints that verify on no site.
	Deny []string `json:"deny,omitempty"`
	// FetchTimeout bounds one fetch. Default: 5s.
	FetchTimeout caddy.Duration `json:"fetch_timeout,omitempty"`
	// ReplayStore is the URL of a Redis or Valkey that shares nonces between nodes. It may use
	// {env.*} placeholders. Default: nonces stay in memory.
	ReplayStore string `json:"replay_store,omitempty"`

	logger  *zap.Logger
	fetcher *directory.Fetcher
	denied  map[string]bool
	roots   pemcerts.Roots
	redis   *redisConfig // nil if nonces stay in memory

	// These outlive a reload.
	refs                   references
	keySets                map[string]*keySet
	registries             map[string]*directory.Registry
	registered, discovered *directory.Pool // nil unless a handler needs them
	nonces                 *nonceStore
	bodies                 *digest.Budget
	stats                  *stats

	// Handlers and matchers add to these while they are provisioned.
	policies []*policy
	servers  map[*caddyhttp.Server]*server
	expected []label

	stop, stopped chan struct{}
}

// keySet is a cached key set, and how long after its last use this config keeps it fresh.
type keySet struct {
	*directory.KeySet
	idle time.Duration
}

// CaddyModule returns the Caddy module information.
func (*Keystore) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: appID, New: func() caddy.Module { return new(Keystore) }}
}

func keystoreOf(ctx caddy.Context) (*Keystore, error) {
	app, err := ctx.App(appID)
	if err != nil {
		return nil, err
	}
	return app.(*Keystore), nil
}

// compile checks the config, from a Caddyfile and from JSON.
func (k *Keystore) compile(files fileMode) (options directory.Options, err error) {
	options.Timeout = time.Duration(k.FetchTimeout)
	var errs []error
	if options.Timeout < 0 {
		errs = append(errs, place{option: "fetch_timeout"}.at(errors.New("must be positive")))
	}
	if k.CAFile != "" {
		errs = append(errs, place{option: "ca_file"}.at(files.withFile(k.CAFile, func(path string) (err error) {
			k.roots, err = pemcerts.WithSystem(path)
			options.Roots = k.roots.Pool
			return err
		})))
	}
	for _, text := range k.AllowNetworks {
		network, err := caddyhttp.CIDRExpressionToPrefix(text)
		options.AllowNetworks = append(options.AllowNetworks, network)
		errs = append(errs, place{option: "allow_networks"}.at(err))
	}
	k.denied = map[string]bool{}
	for _, entry := range k.Deny {
		id, err := parseDenied(entry)
		k.denied[id] = true
		errs = append(errs, place{option: "deny"}.at(err))
	}
	k.redis, err = parseReplayStore(k.ReplayStore, files)
	errs = append(errs, place{option: "replay_store"}.at(err))
	return options, cmp.Or(errs...)
}

// Provision touches no network.
func (k *Keystore) Provision(ctx caddy.Context) error {
	options, err := k.compile(readFiles)
	if err != nil {
		return err
	}
	k.logger = ctx.Logger()
	k.keySets, k.registries, k.servers = map[string]*keySet{}, map[string]*directory.Registry{}, map[*caddyhttp.Server]*server{}
	k.stats = share(&k.refs, "stats", newStats)
	k.bodies = share(&k.refs, "bodies", func() *digest.Budget { return &digest.Budget{} })
	k.nonces = k.openNonceStore()
	options.Storage, options.Logger, options.Observe = ctx.Storage(), k.logger, k.stats.recordFetch
	k.fetcher = directory.NewFetcher(options)
	return k.registerMetrics(ctx.GetMetricsRegistry())
}

// serve connects a handler's policy to the caches and stores.
func (k *Keystore) serve(p *policy) {
	k.policies = append(k.policies, p)
	v := p.verifier
	v.Nonces, v.Bodies = k.nonces.forSkew(v.ClockSkew), k.bodies
	maps.Copy(v.Denied, k.denied)

	for _, agent := range p.listed {
		set := k.keySet(agent)
		agent.Keys = func(ctx context.Context, q directory.Query) (*keys.Key, error) {
			return directory.FindKey(ctx, k.fetcher, set, q)
		}
	}
	if p.registries != nil || p.discover {
		v.Unlisted = k.resolver(p)
	}
}

func (k *Keystore) keySet(agent listedAgent) *directory.KeySet {
	url := agent.keysURL.String()
	set := k.keySets[url]
	if set == nil {
		set = &keySet{share(&k.refs, "keys "+url, func() *directory.KeySet { return directory.NewKeySet(agent.keysURL) }), catalogIdle}
		k.keySets[url] = set
	}
	if !agent.fromCatalog {
		set.idle = directory.Forever
	}
	return set.KeySet
}

func (k *Keystore) registry(source string) *directory.Registry {
	if k.registries[source] == nil {
		k.registries[source] = directory.NewRegistry(source) // a file is read anew, so that a reload applies an edit
		if agents.IsURL(source) {
			k.registries[source] = share(&k.refs, "registry "+source, func() *directory.Registry { return k.registries[source] })
		}
	}
	return k.registries[source]
}

// resolver finds the agents that have no name: in the policy's registries, else by discovery.
func (k *Keystore) resolver(p *policy) func(context.Context, agents.URL) (*verifier.Agent, error) {
	var registries []*directory.Registry
	for _, source := range p.registries {
		k.registered = share(&k.refs, "registered "+k.fetcher.Policy(), directory.NewRegistered)
		registries = append(registries, k.registry(source))
	}
	if p.discover {
		k.discovered = share(&k.refs, "discovered "+k.fetcher.Policy(), directory.NewDiscovered)
	}
	agentIn := func(pool *directory.Pool, url agents.URL) *verifier.Agent {
		return &verifier.Agent{URL: url, Discovered: pool == k.discovered, Keys: func(ctx context.Context, q directory.Query) (*keys.Key, error) {
			return pool.FindKey(ctx, k.fetcher, url, q)
		}}
	}
	return func(ctx context.Context, claimed agents.URL) (*verifier.Agent, error) {
		// The keys of a listed agent come from the URL as listed, whatever query the client sent.
		listed, found, err := directory.FindAgent(ctx, k.fetcher, registries, claimed.ID)
		switch {
		case found:
			return agentIn(k.registered, listed), nil
		case p.discover && err == nil: // a registry that has not loaded may list it, with another query
			return agentIn(k.discovered, claimed), nil
		}
		return nil, err
	}
}

// Start begins fetching in the background. Requests do not depend on it, as they may come first.
func (k *Keystore) Start() error {
	if err := k.checkExpected(); err != nil {
		return err
	}
	k.stop, k.stopped = make(chan struct{}), make(chan struct{})
	go func() {
		defer close(k.stopped)
		ticker := time.NewTicker(directory.Tick)
		defer ticker.Stop()
		for {
			k.maintain()
			select {
			case <-ticker.C:
			case <-k.stop:
				return
			}
		}
	}()
	return nil
}

// maintain refreshes what is due, and waits for none of it.
func (k *Keystore) maintain() {
	for _, registry := range k.registries {
		registry.Maintain(k.fetcher, directory.Forever)
	}
	started := 0
	for _, set := range k.keySets {
		if started < maxStartsPerTick && set.Maintain(k.fetcher, set.idle) {
			started++
		}
	}
	for _, pool := range []*directory.Pool{k.registered, k.discovered} {
		if pool != nil {
			pool.Maintain(k.fetcher)
		}
	}
	k.nonces.memory.Sweep()
}

// Stop ends the background work. Fetches under way finish, for the next config to use.
func (k *Keystore) Stop() error {
	close(k.stop)
	<-k.stopped
	return nil
}

// Cleanup lets go of whatever the next config has not taken over.
func (k *Keystore) Cleanup() error { return k.refs.release() }

var (
	_ caddy.App          = (*Keystore)(nil)
	_ caddy.Provisioner  = (*Keystore)(nil)
	_ caddy.CleanerUpper = (*Keystore)(nil)
)
