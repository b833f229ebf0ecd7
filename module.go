// Package webbotauth is a Caddy plugin that knows which bot sent a request, by the best proof that
// it offers, and decides what that bot may do.
//
// Start at [Handler]. [Keystore] is the app that all sites share. The verdict comes from package
// verifier, which any Go program can use, and package signer is the bot's side.
package webbotauth

import (
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyconf"
	_ "github.com/caddy-web-bot-auth/webbotauth/internal/caddymtls" // so that one import gives every module
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyserver"
	"github.com/caddy-web-bot-auth/webbotauth/internal/private"
)

func init() { caddy.RegisterModule(Handler{}) }

// Handler labels every request with a verdict on which bot sent it, and applies the site's rules for
// bots. It refuses nothing unless Require, Block, Limits or Robots says so. A handler that lists no
// agent, key, registry or client certificate trusts the signers in the built-in catalog.
//
// It defines these placeholders. Those from name to method are empty unless the request is verified.
//
// Placeholder | Value
// ------------|------
// `{http.webbotauth.verified}` | true or false
// `{http.webbotauth.status}` | `verified`, `invalid`, `unverified` or `unsigned`
// `{http.webbotauth.reason}` | why the status is `invalid` or `unverified`
// `{http.webbotauth.name}` | the name from the config or the catalog
// `{http.webbotauth.agent}` | the URL of the key set that verified a signature, without its query
// `{http.webbotauth.domain}` | the agent's host, if that URL is the well-known one
// `{http.webbotauth.keyid}` | the key's RFC 7638 thumbprint
// `{http.webbotauth.operator}` | who runs the bot, or whom an intermediary speaks for
// `{http.webbotauth.purpose}` | from the config or the catalog
// `{http.webbotauth.use}` | the content use in a signed Forwarded header
// `{http.webbotauth.method}` | `signature`, `mtls`, `address` or `dns`
// `{http.webbotauth.claimed}` | the name that the request claims, whether or not that was proved
// `{http.webbotauth.action}` | `blocked`, `disallowed`, `limited` or empty, also under Observe
type Handler struct {
	// Agents are trusted by the URL where they publish their keys, or by their addresses. Agents,
	// keys and client certificates with one name describe one bot.
	Agents []Agent `json:"agents,omitempty"`
	// Keys are trusted by themselves, whatever agent a request names.
	Keys []PinnedKeys `json:"keys,omitempty"`
	// ClientCerts are trusted by their TLS client certificate.
	ClientCerts []ClientCert `json:"client_certs,omitempty"`
	// Registries are https URLs or files that list the key-set URLs to trust, one a line.
	Registries []string `json:"registries,omitempty"`
	// Catalog trusts the built-in bots that sign, by their signatures, as well as those listed.
	Catalog bool `json:"catalog,omitempty"`
	// Crawlers trusts the whole catalog by every proof, which includes User-Agent and address.
	Crawlers bool `json:"crawlers,omitempty"`
	// Discover verifies signers that are on no list. Anyone can be such a signer.
	Discover bool `json:"discover,omitempty"`
	// Deny lists names, URLs and key thumbprints that never verify.
	Deny []string `json:"deny,omitempty"`
	// Authority lists further hosts that this site serves, or "*" for any.
	Authority []string `json:"authority,omitempty"`

	// Require refuses all requests but those verified for these bots. An entry is a name, a URL,
	// "purpose=<word>", "operator=<name>" or "*" for any bot.
	Require []string `json:"require,omitempty"`
	// Block refuses the requests that are, or claim to be, these bots. It also takes "impostors".
	Block []string `json:"block,omitempty"`
	// Exempt frees these bots from Block and Robots. It never frees an impostor.
	Exempt []string `json:"exempt,omitempty"`
	// Limits give each bot a budget of requests, from the first limit that selects it.
	Limits []Limit `json:"limits,omitempty"`
	// Robots is the file or URL of a robots.txt to publish, and to hold bots to.
	Robots string `json:"robots,omitempty"`
	// Observe makes Block, Limits and Robots only record what they would do.
	Observe bool `json:"observe,omitempty"`
	// IdentityHeaders is the prefix, such as "X-Bot-", of request headers that pass the verdict on.
	// Whatever the client sent with that prefix is removed. By default there are none.
	IdentityHeaders string `json:"identity_headers,omitempty"`
	// ForwardAuth answers the subrequests of a trusted proxy, with 200 and the identity headers or
	// with the refusal. It needs Authority.
	ForwardAuth bool `json:"forward_auth,omitempty"`
	// Challenge asks requests that are let through unverified for a signature, with Accept-Signature.
	Challenge bool `json:"challenge,omitempty"`
	// SharedCache leaves the caching headers of responses to verified bots as they are. By default
	// those responses are marked as private.
	SharedCache bool `json:"shared_cache,omitempty"`

	// RequireComponents must be covered by a signature; "content-digest" only if there is a body.
	RequireComponents []string `json:"require_components,omitempty"`
	// MaxLifetime is the most that expires may be after created. Default: 24h.
	MaxLifetime caddy.Duration `json:"max_lifetime,omitempty"`
	// ClockSkew is how far a signer's clock may be off. Default: 1m.
	ClockSkew *caddy.Duration `json:"clock_skew,omitempty"`
	// Nonce is "grace", "once", "required" or "ignore". With "grace", the default, a signature with a
	// nonce works once, except that its first client may repeat it with GET or HEAD for 10 seconds.
	Nonce string `json:"nonce,omitempty"`
	// MaxBody is the largest body whose digest is checked, in bytes. Default: 10 MiB.
	MaxBody int64 `json:"max_body,omitempty"`
	// AllowHTTP verifies signatures that arrive over plain HTTP from anywhere.
	AllowHTTP bool `json:"allow_http,omitempty"`
	// AllowTestKeys accepts the example keys of RFC 9421, which anyone can sign with.
	AllowTestKeys bool `json:"allow_test_keys,omitempty"`

	compiled
	server      *caddyserver.Server
	keystore    *Keystore
	errorRoutes bool
}

// Agent describes a bot: its labels, the URL of its keys, and its addresses. An agent that has the
// name of a bot in the catalog, and no URL, amends that bot option by option.
type Agent struct {
	// Name is what placeholders, matchers and logs call the bot.
	Name string `json:"name"`
	// URL is what the bot sends as Signature-Agent. A bare origin means its well-known directory.
	URL string `json:"url,omitempty"`
	// KeysURL is where to fetch the keys instead, for a host that redirects.
	KeysURL string `json:"keys_url,omitempty"`
	// Operator and Purpose are labels to route on.
	Operator string `json:"operator,omitempty"`
	Purpose  string `json:"purpose,omitempty"`
	// Intermediary lists the operators that the bot may speak for in a signed Forwarded header.
	Intermediary []string `json:"intermediary,omitempty"`
	// MaxLifetime and Nonce default to the handler's.
	MaxLifetime caddy.Duration `json:"max_lifetime,omitempty"`
	Nonce       string         `json:"nonce,omitempty"`
	// UserAgent lists the product tokens by which the bot calls itself, in User-Agent and robots.txt.
	UserAgent []string `json:"user_agent,omitempty"`
	// Addresses prove a request that has one of those tokens. Each is a range, or a list's URL or file.
	Addresses []string `json:"addresses,omitempty"`
	// ReverseDNS proves such a request by a forward-confirmed PTR name under one of these suffixes.
	ReverseDNS []string `json:"reverse_dns,omitempty"`
}

// PinnedKeys gives a name to the public keys in a file: PEM, a JWK or a JWK Set.
type PinnedKeys struct {
	// Name is what placeholders, matchers and logs call the bot.
	Name string `json:"name"`
	// File is read again every minute.
	File string `json:"file"`
}

// ClientCert is a bot that proves who it is with a TLS client certificate. The server must ask for
// one, as the request_mtls listener wrapper makes it do.
type ClientCert struct {
	// Name is what placeholders, matchers and logs call the bot.
	Name string `json:"name"`
	// CAFile holds the PEM roots that the certificate must chain to. The system's do not count.
	CAFile string `json:"ca_file"`
	// SANs are DNS names, URIs, email or IP addresses, one of which the certificate must have.
	SANs []string `json:"sans"`
}

// Limit gives each of some bots a budget of requests.
type Limit struct {
	// Who selects the bots, as the entries of Block do.
	Who []string `json:"who"`
	// Rate is a number of requests and a period, as in "10/s" or "600/1m". The number is also the burst.
	Rate string `json:"rate"`
}

// CaddyModule returns the Caddy module information.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.web_bot_auth", New: func() caddy.Module { return new(Handler) }}
}

// Provision checks the config and joins the keystore. It touches no network.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	if h.keystore, err = keystoreOf(ctx); err != nil {
		return err
	}
	if h.server, err = caddyserver.Of(ctx); err != nil {
		return err
	}
	h.compiled, err = h.compile(setting{
		phase: caddyconf.Loading, store: h.keystore.store, server: h.server, budgets: h.keystore.process.budgets, key: h.server.HandlerKey(),
	})
	if err != nil {
		return err
	}
	h.errorRoutes = h.server.HasErrorRoutes(ctx)
	h.server.WrapErrorRoutes(errorGuard{})
	caddyserver.WrapSubrouteErrors(ctx, errorGuard{inSubroute: true})
	h.keystore.handlers = append(h.keystore.handlers, h)
	return nil
}

// ServeHTTP gives the request its verdict, and then refuses it, answers it or passes it on.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	res, first := attachResult(r)
	if first {
		// A later handler may give another verdict, and only the last one counts.
		defer h.keystore.process.stats.record(r, res)
	}
	h.verify(r, res)
	err := h.enforce(w, r, res, next)
	if err == nil || !first || h.errorRoutes || r.Header["Signature"] == nil {
		return err
	}
	if status := caddyserver.StatusOf(err); status >= http.StatusInternalServerError { // Caddy logs these
		h.server.FailSigned(w, r, err, status)
		return nil
	}
	return err
}

// errorGuard does for handle_errors what the handler does for other routes. It keeps a verified bot's
// page out of shared caches, and a signature out of the error log.
type errorGuard struct {
	// inSubroute is set for the error routes of a subroute, whose own errors may reach further routes.
	inSubroute bool
}

// CaddyModule names the guard in Caddy's metrics. It is not registered, since no config may list it.
func (errorGuard) CaddyModule() caddy.ModuleInfo { return Handler{}.CaddyModule() }

func (g errorGuard) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	res := resultOf(r)
	if res == nil {
		return next.ServeHTTP(w, r)
	}
	if res.verdict.Verified() && !res.handler.SharedCache && res.decision.Status == 0 {
		writer := &private.Writer{ResponseWriter: w}
		defer writer.Finish()
		w = writer
	}
	err := next.ServeHTTP(w, r)
	if err == nil || g.inSubroute || r.Header["Signature"] == nil {
		return err
	}
	first, _ := r.Context().Value(caddyhttp.ErrorCtxKey).(error)
	res.handler.server.FailSigned(w, r, fmt.Errorf("error handling handler error: %w", err), caddyserver.StatusOf(first))
	return nil
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
