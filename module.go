// Package webbotauth is a Caddy plugin that verifies Web Bot Auth: requests that bots and AI agents
// sign with HTTP Message Signatures (RFC 9421).
//
// Start at [Handler]. [Keystore] is the app that all sites share. The rules themselves are in
// internal/verifier, and package signer is the bot's side.
package webbotauth

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
)

func init() { caddy.RegisterModule(Handler{}) }

// Handler verifies signed requests and labels every request with the verdict. It blocks nothing
// unless Require is set. A handler that lists no agent, key, registry or client certificate
// trusts the built-in catalog.
//
// It defines these placeholders. Those from name on are empty unless the request is verified.
//
// Placeholder | Value
// ------------|------
// `{http.webbotauth.verified}` | true or false
// `{http.webbotauth.status}` | `verified`, `invalid`, `unverified` or `unsigned`
// `{http.webbotauth.reason}` | why the status is `invalid` or `unverified`
// `{http.webbotauth.name}` | the name from the config or the catalog
// `{http.webbotauth.agent}` | the URL of the agent's key set, without its query
// `{http.webbotauth.domain}` | the agent's host, if that URL is the well-known one
// `{http.webbotauth.keyid}` | the key's RFC 7638 thumbprint
// `{http.webbotauth.operator}` | who runs the agent, or whom an intermediary speaks for
// `{http.webbotauth.purpose}` | from the config or the catalog
// `{http.webbotauth.use}` | the content use in a signed Forwarded header
// `{http.webbotauth.method}` | `signature` or `mtls`
type Handler struct {
	// Agents are trusted by the URL where they publish their keys.
	Agents []Agent `json:"agents,omitempty"`
	// Keys are trusted by themselves, whatever agent a request names.
	Keys []PinnedKeys `json:"keys,omitempty"`
	// Registries are https URLs or files that list the key-set URLs to trust, one a line.
	Registries []string `json:"registries,omitempty"`
	// ClientCerts are trusted by their TLS client certificate.
	ClientCerts []ClientCert `json:"client_certs,omitempty"`
	// Catalog trusts the built-in agents as well as those listed.
	Catalog bool `json:"catalog,omitempty"`
	// Discover verifies agents that are on no list. Anyone can be such an agent.
	Discover bool `json:"discover,omitempty"`
	// Deny lists names, URLs and key thumbprints that never verify.
	Deny []string `json:"deny,omitempty"`
	// Authority lists further hosts that this site serves, or "*" for any.
	Authority []string `json:"authority,omitempty"`

	// Require refuses all requests but those verified for these names or URLs; "*" is any verified one.
	Require []string `json:"require,omitempty"`
	// Challenge asks requests that are let through unverified for a signature, with Accept-Signature.
	Challenge bool `json:"challenge,omitempty"`
	// RequireComponents must be covered by a signature; "content-digest" only if there is a body.
	RequireComponents []string `json:"require_components,omitempty"`
	// MaxLifetime is the most that expires may be after created. Default: 24h.
	MaxLifetime caddy.Duration `json:"max_lifetime,omitempty"`
	// ClockSkew is how far a signer's clock may be off. Default: 1m.
	ClockSkew *caddy.Duration `json:"clock_skew,omitempty"`
	// Nonce is "once" (the default: a signature with a nonce works once), "required" or "ignore".
	Nonce string `json:"nonce,omitempty"`
	// MaxBody is the largest body whose digest is checked, in bytes. Default: 10 MiB.
	MaxBody int64 `json:"max_body,omitempty"`
	// AllowHTTP verifies requests that arrive over plain HTTP from anywhere.
	AllowHTTP bool `json:"allow_http,omitempty"`
	// AllowTestKeys accepts the example keys of RFC 9421, which anyone can sign with.
	AllowTestKeys bool `json:"allow_test_keys,omitempty"`

	policy      *policy
	site        *site
	keystore    *Keystore
	logger      *zap.Logger
	errorRoutes bool
}

// Agent is a bot that publishes its keys at a URL.
type Agent struct {
	// Name is what placeholders, matchers and logs call the agent.
	Name string `json:"name"`
	// URL is what the agent sends as Signature-Agent. A bare origin means its well-known directory.
	URL string `json:"url"`
	// KeysURL is where to fetch the keys instead, for a host that redirects.
	KeysURL string `json:"keys_url,omitempty"`
	// Operator and Purpose are labels to route on.
	Operator string `json:"operator,omitempty"`
	Purpose  string `json:"purpose,omitempty"`
	// Intermediary lists the operators that the agent may speak for in a signed Forwarded header.
	Intermediary []string `json:"intermediary,omitempty"`
	// MaxLifetime and Nonce default to the handler's.
	MaxLifetime caddy.Duration `json:"max_lifetime,omitempty"`
	Nonce       string         `json:"nonce,omitempty"`
}

// PinnedKeys gives a name to the public keys in a file: PEM, a JWK or a JWK Set.
type PinnedKeys struct {
	Name string `json:"name"`
	File string `json:"file"`
}

// CaddyModule returns the Caddy module information.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.web_bot_auth", New: func() caddy.Module { return new(Handler) }}
}

// Provision checks the config and joins the keystore. It touches no network.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	h.logger = ctx.Logger()
	if h.keystore, err = keystoreOf(ctx); err != nil {
		return err
	}
	if h.policy, err = compile(h, readFiles); err != nil {
		return err
	}
	h.keystore.serve(h.policy)
	h.site = newSite(h.keystore.serverOf(ctx), h.policy.authority, h.AllowHTTP)
	h.errorRoutes = hasErrorRoutes(ctx, h.site.server)
	if len(h.ClientCerts) > 0 {
		h.site.server.trackConnections()
	}
	return nil
}

// ServeHTTP labels the request, and refuses it only if Require says so.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	verdict := h.verify(r)
	if !h.policy.admits(verdict) && !exempt(r) {
		return h.refuse(w, r, verdict)
	}
	if verdict.Verified() {
		if header := w.Header(); !slices.Contains(header["Vary"], "Signature") {
			header["Vary"] = append(header["Vary"], "Signature")
		}
	} else if h.Challenge {
		w.Header().Set("Accept-Signature", h.policy.challenge.of(r))
	}
	return next.ServeHTTP(w, r)
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
