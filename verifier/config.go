package verifier

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/signature"
	"github.com/caddy-web-bot-auth/webbotauth/internal/site"
)

// The defaults of the rules for signatures.
const (
	DefaultMaxLifetime = 24 * time.Hour
	DefaultClockSkew   = time.Minute
	DefaultMaxBody     = 10 << 20
)

// Config says whom a [Verifier] trusts, and by which rules. Only Hosts is required. A config that
// lists no bot and no registry trusts the catalog's signers.
type Config struct {
	// Hosts are the site's own host names, without ports. A signature for any other host does not
	// verify, since another site may have collected it. "*.example.com" stands for one label, and
	// "*" for any host at all.
	Hosts []string

	// Bots are trusted under their names. An entry that has the name of a bot in the catalog hides
	// that bot if it has a URL, a key or a certificate, and otherwise amends it field by field.
	Bots []Bot
	// Catalog also trusts the bots of the built-in catalog that sign, by their signatures.
	Catalog bool
	// Crawlers also trusts the whole catalog by every proof, which includes User-Agent and address.
	Crawlers bool
	// Registries are https URLs or files that list the key-set URLs of further agents, one a line.
	Registries []string
	// Discover verifies signers that are on no list. Anyone can be such a signer, so decide by
	// [Verdict.Name] or [Verdict.Agent], and not by [Verdict.Verified] alone.
	Discover bool
	// Deny lists names, agent URLs and key thumbprints that never verify.
	Deny []string

	// RequireComponents must be covered by each signature, as in "@method" or "@path".
	// "content-digest" is asked only of a request that has a body.
	RequireComponents []string
	// MaxLifetime is the most that a signature's expires may be after its created. Default: 24 hours.
	MaxLifetime time.Duration
	// ClockSkew is how far a signer's clock may be off. Default: one minute.
	ClockSkew *time.Duration
	// Nonce says how often a signature may be used. Default: [NonceGrace].
	Nonce NonceMode
	// MaxBody is the largest body whose signed digest is checked, in bytes. Default: 10 MiB.
	MaxBody int64
	// AllowHTTP accepts signatures over plain HTTP from any peer. By default plain HTTP is accepted
	// only from this machine and from trusted proxies.
	AllowHTTP bool
	// AllowTestKeys accepts the example keys of RFC 9421, which anyone can sign with.
	AllowTestKeys bool

	// TrustedProxies are the proxies in front of the program, whose X-Forwarded-* headers are believed.
	TrustedProxies []netip.Prefix
	// ClientIPHeaders are where those proxies put the client's address. Only the first that is present
	// is read. Default: X-Forwarded-For.
	ClientIPHeaders []string
	// ForwardAuth is for a service that answers another proxy's subrequests. The verdict is then for
	// the request that a trusted proxy describes in X-Forwarded-Method, -Uri, -Host and -Proto.
	ForwardAuth bool
	// SharedCache keeps [Verifier.Middleware] from marking the responses to verified bots as private.
	SharedCache bool

	// Store holds keys, lists and nonces. By default the verifier has one of its own, in memory.
	Store *Store
	// Server is for a web server that embeds the verifier, and knows its own hosts and proxies. It
	// takes the place of TrustedProxies, and makes Hosts optional. Most programs leave it nil.
	Server Server
	// Now replaces the clock by which signatures and certificates are judged. Default: [time.Now].
	// Nonces are kept by the real clock, so to judge a request from the past, set [NonceIgnore] too.
	Now func() time.Time
}

// Server tells what a web server knows about a request beyond what net/http does: its target before
// any rewrite, which proxies are trusted, and which hosts are served. This project's Caddy handler
// provides one, and the interface may change in any release.
type Server = site.Server

// ConfigError is a mistake in a [Config] or a [StoreConfig], with its place.
type ConfigError struct {
	// Option names the field, in the spelling of the manual, as in "bots" or "max_body".
	Option string
	// Index is the entry at fault in Bots or Registries, and Field is the field of a bot, as in "keys_url".
	Index int
	Field string
	// Value is the element at fault, if the field is a list.
	Value string
	Err   error
}

func (e *ConfigError) Error() string { return e.Option + ": " + e.Err.Error() }

func (e *ConfigError) Unwrap() error { return e.Err }

// site checks the options that say where requests come from.
func (c *Config) site() (*site.Site, error) {
	hosts, err := site.ParseHosts(c.Hosts)
	if err != nil {
		return nil, &ConfigError{Option: "hosts", Err: err}
	}
	if len(c.Hosts) == 0 && (c.Server == nil || c.ForwardAuth) {
		return nil, &ConfigError{Option: "hosts", Err: errors.New("list the site's host names, so that signatures made for other sites do not verify")}
	}
	s := &site.Site{Server: site.Plain(c.TrustedProxies), Hosts: hosts, AllowHTTP: c.AllowHTTP, ForwardAuth: c.ForwardAuth}
	if c.Server != nil {
		s.Server = c.Server
	}
	s.Proxies = address.Proxies{Trusts: s.Server.Trusts}
	for _, name := range c.ClientIPHeaders {
		s.Proxies.Headers = append(s.Proxies.Headers, http.CanonicalHeaderKey(name))
	}
	if c.ClientIPHeaders == nil {
		s.Proxies.Headers = []string{"X-Forwarded-For"}
	}
	return s, nil
}

// checker checks the rules for signatures. The result trusts nobody yet.
func (c *Config) checker() (*signature.Checker, error) {
	checker := &signature.Checker{
		MaxLifetime: cmp.Or(c.MaxLifetime, DefaultMaxLifetime), ClockSkew: DefaultClockSkew, AllowTestKeys: c.AllowTestKeys,
		Nonce: noncePolicies[cmp.Or(c.Nonce, NonceGrace)], MaxBody: cmp.Or(c.MaxBody, DefaultMaxBody), BodyUnseen: c.ForwardAuth,
	}
	for _, text := range c.RequireComponents {
		component, err := httpsig.ParseComponent(text)
		if err != nil {
			return nil, &ConfigError{Option: "require_components", Err: err}
		}
		checker.Required = append(checker.Required, component)
	}
	if err := checkLifetime(c.MaxLifetime); err != nil {
		return nil, &ConfigError{Option: "max_lifetime", Err: err}
	}
	if c.ClockSkew != nil {
		checker.ClockSkew = *c.ClockSkew
	}
	if checker.ClockSkew < 0 {
		return nil, &ConfigError{Option: "clock_skew", Err: errors.New("must not be negative")}
	}
	if err := checkNonceMode(c.Nonce); err != nil {
		return nil, &ConfigError{Option: "nonce", Err: err}
	}
	if c.MaxBody < 0 || c.MaxBody >= digest.MaxShare {
		err := fmt.Errorf("must be below %d MiB, which is all the memory that one agent's bodies may take", digest.MaxShare>>20)
		return nil, &ConfigError{Option: "max_body", Err: err}
	}
	return checker, nil
}

var noncePolicies = map[NonceMode]signature.NoncePolicy{
	NonceGrace: signature.NonceGrace, NonceOnce: signature.NonceOnce, NonceRequired: signature.NonceRequired, NonceIgnore: signature.NonceIgnore,
}

func checkNonceMode(mode NonceMode) error {
	if _, known := noncePolicies[mode]; !known && mode != "" {
		return fmt.Errorf("%q is not grace, once, required or ignore", mode)
	}
	return nil
}

func checkLifetime(lifetime time.Duration) error {
	if lifetime != 0 && lifetime < time.Second {
		return errors.New("the lifetime must be at least 1s")
	}
	return nil
}

// Check finds every mistake in the config that [New] would, but reads no file. It returns the bots
// that a verifier with this config would know, as [Verifier.Bots] does.
func (c Config) Check() ([]Bot, error) {
	if _, err := c.site(); err != nil {
		return nil, err
	}
	if _, err := c.checker(); err != nil {
		return nil, err
	}
	r, err := c.roster()
	if err != nil {
		return nil, err
	}
	return r.bots, nil
}
