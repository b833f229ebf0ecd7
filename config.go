package webbotauth

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-web-bot-auth/webbotauth/internal/access"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyconf"
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyserver"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// compiled is a handler's config, checked and ready to use.
type compiled struct {
	verifier *verifier.Verifier
	rules    *access.Rules                // nil if no option can refuse a request
	robots   *fetch.Document[robots.File] // nil without the option
	identity *identityHeaders             // nil if the verdict is not passed on in headers
}

// setting is what a handler is compiled for.
type setting struct {
	phase  caddyconf.Phase
	store  *verifier.Store
	server *caddyserver.Server
	// budgets and key are not set for a config that is only checked.
	budgets *access.Budgets
	key     string
}

// compile is the one place where a handler's config is checked, from a Caddyfile and from JSON.
func (h *Handler) compile(s setting) (c compiled, err error) {
	config, deferred, err := h.verifierConfig(s)
	if err != nil {
		return c, err
	}
	var bots []verifier.Bot
	if deferred {
		bots, err = config.Check()
	} else if c.verifier, err = verifier.New(config); err == nil {
		bots = c.verifier.Bots()
	}
	if err != nil {
		return c, h.placeError(err)
	}
	if c.robots, err = h.openRobots(s); err != nil {
		return c, caddyconf.Place{Option: "robots"}.At(err)
	}
	if c.rules, err = h.newRules(s, bots, c.robots); err != nil {
		return c, h.placeError(err)
	}
	if c.identity, err = h.newIdentityHeaders(); err != nil {
		return c, caddyconf.Place{Option: "identity_headers"}.At(err)
	}
	return c, nil
}

// verifierConfig puts the options in the verifier's terms. The result is deferred if it names a
// file or a URL whose placeholders cannot be replaced yet.
func (h *Handler) verifierConfig(s setting) (config verifier.Config, deferred bool, err error) {
	if h.ForwardAuth && len(h.Authority) == 0 {
		return config, false, caddyconf.Place{Option: "forward_auth"}.At(errors.New("list the hosts of the sites that ask in authority"))
	}
	paths := caddyconf.Expander{Phase: s.phase}
	config = verifier.Config{
		Hosts: h.Authority, Bots: h.bots(&paths), Catalog: h.Catalog, Crawlers: h.Crawlers,
		Discover: h.Discover, Deny: h.Deny, RequireComponents: h.RequireComponents, MaxLifetime: time.Duration(h.MaxLifetime),
		ClockSkew: (*time.Duration)(h.ClockSkew), Nonce: verifier.NonceMode(h.Nonce), MaxBody: h.MaxBody, AllowHTTP: h.AllowHTTP,
		AllowTestKeys: h.AllowTestKeys, ForwardAuth: h.ForwardAuth, ClientIPHeaders: s.server.ClientIPHeaders, Store: s.store, Server: s.server,
	}
	for i, source := range h.Registries {
		config.Registries = append(config.Registries, paths.Expand(source, caddyconf.Place{Option: "registry", Index: i}))
	}
	return config, paths.Deferred, paths.Err
}

// bots has an entry for each agent, key and client certificate, in that order.
func (h *Handler) bots(paths *caddyconf.Expander) (bots []verifier.Bot) {
	expand := func(path string) string { return paths.Expand(path, h.placeOfBot(len(bots))) }
	for _, a := range h.Agents {
		bot := verifier.Bot{
			Name: a.Name, Operator: a.Operator, Purpose: a.Purpose, URL: a.URL, KeysURL: a.KeysURL, Intermediary: a.Intermediary,
			MaxLifetime: time.Duration(a.MaxLifetime), Nonce: verifier.NonceMode(a.Nonce), UserAgents: a.UserAgent, ReverseDNS: a.ReverseDNS,
		}
		for _, source := range a.Addresses {
			bot.Addresses = append(bot.Addresses, expand(source))
		}
		bots = append(bots, bot)
	}
	for _, k := range h.Keys {
		bots = append(bots, verifier.Bot{Name: k.Name, KeyFiles: []string{expand(k.File)}})
	}
	for _, c := range h.ClientCerts {
		bots = append(bots, verifier.Bot{Name: c.Name, ClientCerts: []verifier.ClientCert{{CAFile: expand(c.CAFile), SANs: c.SANs}}})
	}
	return bots
}

// placeOfBot is the inverse of bots.
func (h *Handler) placeOfBot(index int) caddyconf.Place {
	switch agents, keys := len(h.Agents), len(h.Keys); {
	case index < agents:
		return caddyconf.Place{Option: "agent", Index: index}
	case index < agents+keys:
		return caddyconf.Place{Option: "key", Index: index - agents}
	default:
		return caddyconf.Place{Option: "client_cert", Index: index - agents - keys}
	}
}

// placeError gives an error of the verifier or of the rules its place among the handler's options.
func (h *Handler) placeError(err error) error {
	if e, ok := errors.AsType[*access.ConfigError](err); ok {
		return caddyconf.Place{Option: e.Option, Index: e.Index, Value: e.Entry}.At(e.Err)
	}
	if e, ok := errors.AsType[*verifier.ConfigError](err); ok && e.Option == "bots" {
		place := h.placeOfBot(e.Index)
		place.Sub, place.Value = e.Field, e.Value
		return place.At(e.Err)
	}
	return placeOptionError(err)
}

func placeOptionError(err error) error {
	e, ok := errors.AsType[*verifier.ConfigError](err)
	if !ok {
		return err
	}
	place := caddyconf.Place{Option: e.Option, Index: e.Index, Value: e.Value}
	if e.Option == "hosts" {
		place.Option = "authority"
	}
	return place.At(e.Err)
}

func (h *Handler) openRobots(s setting) (*fetch.Document[robots.File], error) {
	if h.Robots == "" || s.phase.Defers(h.Robots) {
		return nil, nil
	}
	source, err := s.phase.Expand(h.Robots)
	if err != nil {
		return nil, err
	}
	if u, err := url.Parse(source); err == nil && agents.IsURL(source) && u.Path == "/robots.txt" && s.server.IsSite(u) {
		return nil, errors.New("this is the site's own robots.txt, which the handler answers; name a file, or the application's own address")
	}
	return s.store.OpenRobots(source)
}

func (h *Handler) newRules(s setting, bots []verifier.Bot, file *fetch.Document[robots.File]) (*access.Rules, error) {
	if len(h.Require)+len(h.Block)+len(h.Exempt)+len(h.Limits) == 0 && h.Robots == "" {
		return nil, nil
	}
	config := access.Config{
		Require: h.Require, Block: h.Block, Exempt: h.Exempt, Observe: h.Observe,
		Bots: bots, Registries: len(h.Registries) > 0, Discover: h.Discover, Budgets: s.budgets, Site: s.key,
	}
	for _, limit := range h.Limits {
		config.Limits = append(config.Limits, access.Limit(limit))
	}
	if h.Robots != "" {
		config.Robots = file.LastGood
	}
	return access.New(config)
}

func (h *Handler) newIdentityHeaders() (*identityHeaders, error) {
	prefix := h.IdentityHeaders
	switch {
	case prefix == "" && h.ForwardAuth:
		prefix = defaultIdentityPrefix
	case prefix == "":
		return nil, nil
	case !httpguts.ValidHeaderFieldName(prefix) || !strings.HasSuffix(prefix, "-"):
		return nil, fmt.Errorf(`%q must be the start of a header's name, and end in "-", as %s does`, prefix, defaultIdentityPrefix)
	}
	prefix = http.CanonicalHeaderKey(prefix)
	for _, needed := range []string{"Accept-Encoding", "Content-Type", "User-Agent", "X-Forwarded-For", "Signature-Input", "If-Match", "Sec-Websocket-Key"} {
		if strings.HasPrefix(needed, prefix) {
			return nil, fmt.Errorf("every header that starts with %s would be removed, and %s is one", prefix, needed)
		}
	}
	return newIdentityHeaders(prefix), nil
}
