package webbotauth

import (
	"fmt"
	"log/slog"
	"math"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/dustin/go-humanize"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyconf"
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyserver"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

func init() {
	httpcaddyfile.RegisterHandlerDirective("web_bot_auth", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		// All sites of a Caddyfile are checked against one store, so that a file which they share is read once.
		store, ok := h.State[appID].(*verifier.Store)
		if !ok {
			store = newCheckingStore()
			h.State[appID] = store
		}
		handler := new(Handler)
		return handler, handler.unmarshal(h.Dispenser, store)
	})
	// Ahead of map, vars and header, which may use the verdict, and of rewrites.
	httpcaddyfile.RegisterDirectiveOrder("web_bot_auth", httpcaddyfile.After, "tracing")

	httpcaddyfile.RegisterGlobalOption(appID, func(d *caddyfile.Dispenser, earlier any) (any, error) {
		if earlier != nil {
			d.Next()
			return nil, d.Err("the web_bot_auth global option is repeated")
		}
		keystore := new(Keystore)
		err := keystore.UnmarshalCaddyfile(d)
		return httpcaddyfile.App{Name: appID, Value: caddyconfig.JSON(keystore, nil)}, err
	})
}

// newCheckingStore returns a store that never starts, and so needs no closing.
func newCheckingStore() *verifier.Store {
	store, _ := verifier.NewStore(verifier.StoreConfig{Paused: true, Logger: slog.New(slog.DiscardHandler)}) // this config has no mistakes
	return store
}

const nonceModes = "grace, once, required or ignore"

// UnmarshalCaddyfile reads the handler:
//
//	web_bot_auth [<matcher>] {
//		agent <name> [<url>] [{
//			keys_url <url>
//			operator <name>
//			purpose <word>
//			intermediary <operator...>
//			max_lifetime <duration>
//			nonce grace|once|required|ignore
//			user_agent <token...>
//			addresses <url|file|cidr...>
//			reverse_dns <suffix...>
//		}]
//		key <name> <file>
//		client_cert <name> {
//			ca_file <pem>
//			san <name...>
//		}
//		registry <url|file>
//		catalog
//		crawlers
//		discover
//		deny <name|url|thumbprint...>
//		authority <host...>|*
//
//		require <who...>
//		block <who...>
//		exempt <who...>
//		limit <who...> <n>/<period>
//		robots <file|url>
//		observe
//		identity_headers [<prefix>]
//		forward_auth
//		challenge
//		shared_cache
//
//		require_components <component...>
//		max_lifetime <duration>
//		clock_skew <duration>
//		nonce grace|once|required|ignore
//		max_body <size>
//		allow_http
//		allow_test_keys
//	}
//
// These may be repeated: agent, key, client_cert, registry, require, block, exempt and limit, and in
// an agent's block user_agent, addresses and reverse_dns.
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return h.unmarshal(d, newCheckingStore())
}

func (h *Handler) unmarshal(d *caddyfile.Dispenser, store *verifier.Store) error {
	p := caddyconf.NewParser(d)
	err := p.Directive(caddyconf.Options{
		"agent": caddyconf.Each(&h.Agents, func(a *Agent) error { return a.parse(p) }),
		"key":   caddyconf.Each(&h.Keys, func(k *PinnedKeys) error { return p.Args("<name> <file>", &k.Name, &k.File).Parse() }),
		"client_cert": caddyconf.Each(&h.ClientCerts, func(c *ClientCert) error {
			return p.WithBlock(p.Args("<name>", &c.Name), caddyconf.Options{"ca_file": p.Args("<file>", &c.CAFile), "san": p.List(&c.SANs)})
		}),
		"registry":  caddyconf.Each(&h.Registries, func(source *string) error { return p.Args("<url|file>", source).Parse() }),
		"catalog":   p.Flag(&h.Catalog),
		"crawlers":  p.Flag(&h.Crawlers),
		"discover":  p.Flag(&h.Discover),
		"deny":      p.List(&h.Deny),
		"authority": p.List(&h.Authority),

		"require": p.Lists(&h.Require),
		"block":   p.Lists(&h.Block),
		"exempt":  p.Lists(&h.Exempt),
		"limit":   caddyconf.Each(&h.Limits, func(l *Limit) error { return l.parse(p) }),
		"robots":  p.Args("<file|url>", &h.Robots),
		"observe": p.Flag(&h.Observe),
		"identity_headers": {Parse: func() error {
			h.IdentityHeaders = defaultIdentityPrefix
			return p.SomeArgs("at most one prefix", 0, &h.IdentityHeaders).Parse()
		}},
		"forward_auth": p.Flag(&h.ForwardAuth),
		"challenge":    p.Flag(&h.Challenge),
		"shared_cache": p.Flag(&h.SharedCache),

		"require_components": p.List(&h.RequireComponents),
		"max_lifetime":       p.Duration(&h.MaxLifetime),
		"clock_skew":         p.Value("<duration>", h.setClockSkew),
		"nonce":              p.Args(nonceModes, &h.Nonce),
		"max_body":           p.Value("<size>", h.setMaxBody),
		"allow_http":         p.Flag(&h.AllowHTTP),
		"allow_test_keys":    p.Flag(&h.AllowTestKeys),
	})
	if err != nil {
		return err
	}
	_, err = h.compile(setting{phase: caddyconf.Adapting, store: store, server: caddyserver.None()})
	return p.Locate(err)
}

func (a *Agent) parse(p *caddyconf.Parser) error {
	const usage = "<name> <url>, or only <name> for a bot that has no key directory"
	if err := p.SomeArgs(usage, 1, &a.Name, &a.URL).Parse(); err != nil {
		return err
	}
	if agents.IsURL(a.Name) {
		return p.Err("agent takes " + usage)
	}
	return p.Block(caddyconf.Options{
		"keys_url":     p.Args("<url>", &a.KeysURL),
		"operator":     p.Args("<name>", &a.Operator),
		"purpose":      p.Args("<word>", &a.Purpose),
		"intermediary": p.List(&a.Intermediary),
		"max_lifetime": p.Duration(&a.MaxLifetime),
		"nonce":        p.Args(nonceModes, &a.Nonce),
		"user_agent":   p.Lists(&a.UserAgent),
		"addresses":    p.Lists(&a.Addresses),
		"reverse_dns":  p.Lists(&a.ReverseDNS),
	})
}

func (l *Limit) parse(p *caddyconf.Parser) error {
	words := p.RemainingArgs()
	if len(words) < 2 {
		return p.Err("limit takes <who...> <n>/<period>, as in: limit * 10/s")
	}
	l.Who, l.Rate = words[:len(words)-1], words[len(words)-1]
	return nil
}

func (h *Handler) setClockSkew(text string) error {
	skew, err := caddy.ParseDuration(text)
	h.ClockSkew = new(caddy.Duration(skew))
	return err
}

func (h *Handler) setMaxBody(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 {
		return fmt.Errorf("%q is not a size such as 10MiB", text)
	}
	h.MaxBody = int64(min(size, math.MaxInt64))
	return nil
}

// UnmarshalCaddyfile reads the global option:
//
//	web_bot_auth {
//		ca_file <pem>
//		allow_networks <cidr...>
//		deny <url|thumbprint...>
//		fetch_timeout <duration>
//		replay_store <redis-url>
//		resolvers <host:port...>
//	}
func (k *Keystore) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	p := caddyconf.NewParser(d)
	err := p.Directive(caddyconf.Options{
		"ca_file":        p.Args("<file>", &k.CAFile),
		"allow_networks": p.List(&k.AllowNetworks),
		"deny":           p.List(&k.Deny),
		"fetch_timeout":  p.Duration(&k.FetchTimeout),
		"replay_store":   p.Args("<redis-url>", &k.ReplayStore),
		"resolvers":      p.List(&k.Resolvers),
	})
	if err != nil {
		return err
	}
	config, _, err := k.storeConfig(caddyconf.Adapting)
	if err != nil {
		return p.Locate(err)
	}
	_, err = verifier.NewStore(config) // which is paused, and so needs no closing
	return p.Locate(placeOptionError(err))
}

// UnmarshalCaddyfile reads the matcher. Several lines in one matcher set add to its lists.
//
//	web_bot_auth [<name|url...>] [{
//		operator <name...>
//		purpose <word...>
//		method signature|mtls|address|dns...
//	}]
func (m *Matcher) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	p := caddyconf.NewParser(d)
	for d.Next() {
		m.Agents = append(m.Agents, d.RemainingArgs()...)
		if err := m.compile(); err != nil {
			return d.WrapErr(err)
		}
		err := p.Block(caddyconf.Options{"operator": p.List(&m.Operators), "purpose": p.List(&m.Purposes), "method": p.List(&m.Methods)})
		if err != nil {
			return err
		}
		if err := m.compile(); err != nil {
			return p.Locate(err)
		}
	}
	return nil
}

var (
	_ caddyfile.Unmarshaler = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Keystore)(nil)
	_ caddyfile.Unmarshaler = (*Matcher)(nil)
)
