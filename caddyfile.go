package webbotauth

import (
	"fmt"
	"math"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/dustin/go-humanize"
)

func init() {
	httpcaddyfile.RegisterHandlerDirective("web_bot_auth", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		handler := new(Handler)
		return handler, handler.UnmarshalCaddyfile(h.Dispenser)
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

// UnmarshalCaddyfile reads the handler:
//
//	web_bot_auth [<matcher>] {
//		agent <name> <url> [{
//			keys_url <url>
//			operator <name>
//			purpose <word>
//			intermediary <operator...>
//			max_lifetime <duration>
//			nonce once|required|ignore
//		}]
//		key <name> <file>
//		registry <url|file>
//		client_cert <name> {
//			ca_file <pem>
//			san <name...>
//		}
//		catalog
//		discover
//		deny <name|url|thumbprint...>
//		authority <host...>|*
//		require <name|url...>|*
//		challenge
//		require_components <component...>
//		max_lifetime <duration>
//		clock_skew <duration>
//		nonce once|required|ignore
//		max_body <size>
//		allow_http
//		allow_test_keys
//	}
//
// Only agent, key, registry and client_cert may be repeated.
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	p := newParser(d)
	err := p.directive(options{
		"agent": repeatable(&h.Agents, func(a *Agent) error {
			return p.withBlock(p.args("<name> <url>", &a.Name, &a.URL), options{
				"keys_url":     p.args("<url>", &a.KeysURL),
				"operator":     p.args("<name>", &a.Operator),
				"purpose":      p.args("<word>", &a.Purpose),
				"intermediary": p.list(&a.Intermediary),
				"max_lifetime": p.duration(&a.MaxLifetime),
				"nonce":        p.args("once, required or ignore", &a.Nonce),
			})
		}),
		"key":      repeatable(&h.Keys, func(k *PinnedKeys) error { return p.args("<name> <file>", &k.Name, &k.File).parse() }),
		"registry": repeatable(&h.Registries, func(source *string) error { return p.args("<url|file>", source).parse() }),
		"client_cert": repeatable(&h.ClientCerts, func(c *ClientCert) error {
			return p.withBlock(p.args("<name>", &c.Name), options{"ca_file": p.args("<file>", &c.CAFile), "san": p.list(&c.SANs)})
		}),
		"catalog":            p.flag(&h.Catalog),
		"discover":           p.flag(&h.Discover),
		"deny":               p.list(&h.Deny),
		"authority":          p.list(&h.Authority),
		"require":            p.list(&h.Require),
		"challenge":          p.flag(&h.Challenge),
		"require_components": p.list(&h.RequireComponents),
		"max_lifetime":       p.duration(&h.MaxLifetime),
		"clock_skew": p.value("<duration>", func(text string) error {
			skew, err := caddy.ParseDuration(text)
			h.ClockSkew = new(caddy.Duration(skew))
			return err
		}),
		"nonce": p.args("once, required or ignore", &h.Nonce),
		"max_body": p.value("<size>", func(text string) error {
			size, err := humanize.ParseBytes(text)
			if h.MaxBody = int64(min(size, math.MaxInt64)); err != nil || size == 0 {
				return fmt.Errorf("%q is not a size such as 10MiB", text)
			}
			return nil
		}),
		"allow_http":      p.flag(&h.AllowHTTP),
		"allow_test_keys": p.flag(&h.AllowTestKeys),
	})
	if err != nil {
		return err
	}
	_, err = compile(h, deferPlaceholders)
	return p.locate(err)
}

// UnmarshalCaddyfile reads the global option:
//
//	web_bot_auth {
//		ca_file <pem>
//		allow_networks <cidr...>
//		deny <url|thumbprint...>
//		fetch_timeout <duration>
//		replay_store <redis-url>
//	}
func (k *Keystore) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	p := newParser(d)
	err := p.directive(options{
		"ca_file":        p.args("<file>", &k.CAFile),
		"allow_networks": p.list(&k.AllowNetworks),
		"deny":           p.list(&k.Deny),
		"fetch_timeout":  p.duration(&k.FetchTimeout),
		"replay_store":   p.args("<redis-url>", &k.ReplayStore),
	})
	if err != nil {
		return err
	}
	_, err = k.compile(deferPlaceholders)
	return p.locate(err)
}

// UnmarshalCaddyfile reads the matcher. Several lines in one matcher set add to its lists.
//
//	web_bot_auth [<name|url...>] [{
//		operator <name...>
//		purpose <word...>
//	}]
func (m *Matcher) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	p := newParser(d)
	for d.Next() {
		m.Agents = append(m.Agents, d.RemainingArgs()...)
		if _, err := parseSelector(m.Agents); err != nil {
			return d.WrapErr(err)
		}
		if err := p.block(options{"operator": p.list(&m.Operators), "purpose": p.list(&m.Purposes)}); err != nil {
			return err
		}
	}
	return nil
}

var (
	_ caddyfile.Unmarshaler = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Keystore)(nil)
	_ caddyfile.Unmarshaler = (*Matcher)(nil)
)
