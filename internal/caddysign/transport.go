package caddysign

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyconf"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

func init() { caddy.RegisterModule(Transport{}) }

// Transport is reverse_proxy's http transport, with all its options, but signs each attempt as a
// bot. Whoever can reach the proxy signs as that bot.
type Transport struct {
	reverseproxy.HTTPTransport

	// Key is the file of the private key: PEM or a JWK.
	Key string `json:"key,omitempty"`
	// Agent is the URL of the bot's key set, or the origin whose well-known directory holds it.
	// Without one, only sites that have pinned the key can verify.
	Agent string `json:"agent,omitempty"`
	// Profile is "cloudflare" (the default) or "ietf".
	Profile signer.Profile `json:"profile,omitempty"`
	// Components are covered besides @authority and the agent. "content-digest" covers any body.
	Components []string `json:"components,omitempty"`
	// Lifetime is how long a signature is valid. Default: 1m.
	Lifetime caddy.Duration `json:"lifetime,omitempty"`

	signer *signer.Signer
}

// CaddyModule returns the Caddy module information.
func (Transport) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.reverse_proxy.transport.web_bot_auth", New: func() caddy.Module { return new(Transport) }}
}

// UnmarshalCaddyfile reads the transport:
//
//	transport web_bot_auth {
//		key <file>
//		agent <url>
//		profile cloudflare|ietf
//		components <component...>
//		lifetime <duration>
//		<any option of the http transport>
//	}
func (t *Transport) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	p := caddyconf.NewParser(d)
	table := caddyconf.Options{
		"key":        p.Args("<file>", &t.Key),
		"agent":      p.Args("<url>", &t.Agent),
		"profile":    p.Args("cloudflare or ietf", (*string)(&t.Profile)),
		"components": p.List(&t.Components),
		"lifetime":   p.Duration(&t.Lifetime),
	}
	t.addHTTPOptions(table, d)
	if err := p.Directive(table); err != nil {
		return err
	}
	return p.Locate(t.compile(caddyconf.Adapting))
}

// addHTTPOptions leaves every other word of the block to the http transport, which knows its own options.
func (t *Transport) addHTTPOptions(table caddyconf.Options, d *caddyfile.Dispenser) {
	var tokens []caddyfile.Token
	passOn := caddyconf.Option{Repeatable: true, Parse: func() error {
		nameAndBrace := tokens[:2]
		return t.HTTPTransport.UnmarshalCaddyfile(caddyfile.NewDispenser(slices.Concat(nameAndBrace, d.NextSegment())))
	}}
	for d.Next() {
		tokens = append(tokens, d.Token())
		if _, ours := table[d.Val()]; !ours {
			table[d.Val()] = passOn
		}
	}
	d.Reset()
}

// compile checks the config, from a Caddyfile and from JSON, and sets t.signer if it read the key.
func (t *Transport) compile(phase caddyconf.Phase) error {
	if t.Key == "" {
		return errors.New("a key is required")
	}
	pair, err := readSigningKey(t.Key, phase)
	if err != nil {
		return caddyconf.Place{Option: "key"}.At(err)
	}
	if phase.Defers(t.Key) {
		return nil
	}
	// The options are added one at a time, so that an error is given the line of the one that caused it.
	config := signer.Config{}
	for _, step := range []struct {
		option string
		add    func()
	}{
		{"profile", func() { config.Key, config.Profile = pair.Private, t.Profile }},
		{"agent", func() { config.Agent = t.Agent }},
		{"components", func() { config.Components = t.Components }},
		{"lifetime", func() { config.Lifetime = time.Duration(t.Lifetime) }},
	} {
		step.add()
		if t.signer, err = signer.New(config); err != nil {
			return caddyconf.Place{Option: step.option}.At(err)
		}
	}
	return nil
}

// Provision reads the key.
func (t *Transport) Provision(ctx caddy.Context) error {
	if err := t.compile(caddyconf.Loading); err != nil {
		return err
	}
	return t.HTTPTransport.Provision(ctx)
}

// DefaultBufferSizes makes reverse_proxy keep a body that is read for its digest, for its retries.
func (t *Transport) DefaultBufferSizes() (request, response int64) {
	if t.signer.CoversBody() {
		return signer.MaxBufferedBody + 1, 0
	}
	return 0, 0
}

// RoundTrip signs the request as the upstream will see it, in place of any signature of the client's.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	t.SetScheme(r)
	// A site that took another scheme from X-Forwarded-Proto would otherwise keep the port in @authority.
	r.Host = (&httpsig.Message{Scheme: r.URL.Scheme, Host: r.Host}).Authority()
	maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Signature") })
	return t.signer.Transport(&t.HTTPTransport).RoundTrip(r)
}

var (
	_ caddy.Provisioner              = (*Transport)(nil)
	_ caddyfile.Unmarshaler          = (*Transport)(nil)
	_ http.RoundTripper              = (*Transport)(nil)
	_ reverseproxy.TLSTransport      = (*Transport)(nil)
	_ reverseproxy.BufferedTransport = (*Transport)(nil)
)
