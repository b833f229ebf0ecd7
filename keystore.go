package webbotauth

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-web-bot-auth/webbotauth/internal/access"
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyconf"
	"github.com/caddy-web-bot-auth/webbotauth/internal/pemcerts"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/redisstore"
)

func init() { caddy.RegisterModule(new(Keystore)) }

const appID = "web_bot_auth"

// Keystore is the app that all web_bot_auth handlers share. It fetches and caches key sets and
// lists, asks DNS, and remembers nonces. It holds no trust: each handler has its own list.
// It exists whether or not it is configured.
type Keystore struct {
	// CAFile holds PEM roots for fetches and for a rediss:// store, besides the system's. A change
	// applies to fetches within a minute, and to the store's next connection.
	CAFile string `json:"ca_file,omitempty"`
	// AllowNetworks are non-public ranges (CIDR) where registry and discovered agents may be.
	AllowNetworks []string `json:"allow_networks,omitempty"`
	// Deny lists URLs and key thumbprints that verify on no site.
	Deny []string `json:"deny,omitempty"`
	// FetchTimeout bounds one fetch. Default: 5s.
	FetchTimeout caddy.Duration `json:"fetch_timeout,omitempty"`
	// ReplayStore is the URL of a Redis or Valkey that shares nonces between nodes. It may use
	// {env.*} placeholders. Default: nonces stay in memory, and are saved to disk at a graceful stop.
	ReplayStore string `json:"replay_store,omitempty"`
	// Resolvers are the DNS servers (host:port) to ask about crawlers' addresses. Default: the system's.
	Resolvers []string `json:"resolvers,omitempty"`

	store   *verifier.Store
	process *process
	refs    caddyconf.References

	logger            *zap.Logger
	warnedUndescribed sync.Once

	// handlers are those that Caddy has provisioned so far, which it does one at a time.
	handlers []*Handler
	// upcoming has the bots of the handlers that were still to be provisioned when a matcher asked.
	upcoming [][]verifier.Bot
}

// process is what outlives a reload.
type process struct {
	latest  atomic.Pointer[verifier.Store] // which hands its caches on to the next
	stats   *stats
	budgets *access.Budgets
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

// storeConfig puts the options in the store's terms, and returns the URL of any Redis. It leaves
// out the options whose placeholders cannot be replaced yet.
func (k *Keystore) storeConfig(phase caddyconf.Phase) (config verifier.StoreConfig, redisURL string, err error) {
	config = verifier.StoreConfig{Deny: k.Deny, FetchTimeout: time.Duration(k.FetchTimeout), Resolvers: k.Resolvers, Paused: true}
	if !phase.Defers(k.CAFile) {
		if config.CAFile, err = phase.Expand(k.CAFile); err != nil {
			return config, "", caddyconf.Place{Option: "ca_file"}.At(err)
		}
	}
	for _, text := range k.AllowNetworks {
		network, err := caddyhttp.CIDRExpressionToPrefix(text)
		if err != nil {
			return config, "", caddyconf.Place{Option: "allow_networks"}.At(err)
		}
		config.AllowNetworks = append(config.AllowNetworks, network)
	}
	if k.ReplayStore == "" || phase.Defers(k.ReplayStore) {
		return config, "", nil
	}
	if redisURL, err = expandRedisURL(k.ReplayStore); err != nil {
		return config, "", caddyconf.Place{Option: "replay_store"}.At(err)
	}
	return config, redisURL, nil
}

// expandRedisURL replaces placeholders. Those before the "@" are escaped, so any password works.
func expandRedisURL(text string) (string, error) {
	replace := func(text string, escape func(string) string) (string, error) {
		return caddy.NewReplacer().ReplaceFunc(text, func(name string, value any) (any, error) {
			if text := caddy.ToString(value); text != "" {
				return escape(text), nil
			}
			return nil, fmt.Errorf("{%s} is empty", name)
		})
	}
	at := strings.LastIndex(text, "@") + 1
	credentials, err := replace(text[:at], func(s string) string { return url.User(s).String() })
	if err != nil {
		return "", err
	}
	rest, err := replace(text[at:], func(s string) string { return s })
	if err != nil {
		return "", err
	}
	return credentials + rest, redisstore.CheckURL(credentials + rest)
}

// Provision touches no network.
func (k *Keystore) Provision(ctx caddy.Context) error {
	config, redisURL, err := k.storeConfig(caddyconf.Loading)
	if err != nil {
		return err
	}
	k.logger = ctx.Logger()
	k.process, err = caddyconf.Share(&k.refs, "process", func() (*process, error) {
		return &process{stats: newStats(), budgets: access.NewBudgets()}, nil
	})
	if err != nil {
		return err
	}
	if redisURL != "" {
		if config.Nonces, err = k.openRedis(redisURL, config.CAFile); err != nil {
			return err
		}
	}
	// Caddy's storage may be shared with other nodes, but each node has its own nonces.
	config.Storage, config.NonceFile = ctx.Storage(), filepath.Join(caddy.AppDataDir(), appID, "nonces")
	config.Logger, config.OnFetch, config.Previous = ctx.Slogger(), k.process.stats.recordFetch, k.process.latest.Load()
	if k.store, err = verifier.NewStore(config); err != nil {
		return placeOptionError(err)
	}
	k.process.latest.Store(k.store)
	return k.registerMetrics(ctx.GetMetricsRegistry())
}

// openRedis shares the client with the previous config, so that requests under way keep it through a reload.
func (k *Keystore) openRedis(url, caFile string) (*redisstore.Store, error) {
	var roots redisstore.Roots
	if caFile != "" {
		roots = func() (*x509.CertPool, error) { return pemcerts.WithSystem(caFile) }
	}
	return caddyconf.Share(&k.refs, "redis "+url+" "+caFile, func() (*redisstore.Store, error) { return redisstore.New(url, roots) })
}

// Start begins fetching in the background. Requests do not depend on it, as they may come first.
func (k *Keystore) Start() error {
	k.store.Start()
	return nil
}

// Stop does nothing, since the HTTP servers may stop later, and their last nonces must be saved too.
func (*Keystore) Stop() error { return nil }

// Cleanup ends the background work, and lets go of whatever the next config has not taken over.
func (k *Keystore) Cleanup() error {
	var err error
	if k.store != nil {
		err = k.store.Close()
	}
	return errors.Join(err, k.refs.Release())
}

var (
	_ caddy.App          = (*Keystore)(nil)
	_ caddy.Provisioner  = (*Keystore)(nil)
	_ caddy.CleanerUpper = (*Keystore)(nil)
)
