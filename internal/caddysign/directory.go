// Package caddysign holds the Caddy modules of a bot's side: the handler that publishes its keys,
// and the transport that signs its requests.
package caddysign

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyconf"
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyserver"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/site"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

func init() {
	caddy.RegisterModule(new(Directory))
	httpcaddyfile.RegisterHandlerDirective("web_bot_auth_directory", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		d := new(Directory)
		return d, d.UnmarshalCaddyfile(h.Dispenser)
	})
	// Verifiers follow no redirect and have no password, so this comes ahead of both.
	httpcaddyfile.RegisterDirectiveOrder("web_bot_auth_directory", httpcaddyfile.Before, "redir")
}

// Directory publishes a bot's public keys at /.well-known/http-message-signatures-directory, with a
// signature from each. Requests for other paths pass through.
type Directory struct {
	// Keys are the keys to publish: one, or two during a rotation.
	Keys []DirectoryKey `json:"keys,omitempty"`
	// Authority lists further hosts that this site serves, or "*" for any. For a host that is not
	// known to be the site's, the response is not signed.
	Authority []string `json:"authority,omitempty"`
	// MaxAge is how long verifiers may cache the keys. Default: 1h.
	MaxAge caddy.Duration `json:"max_age,omitempty"`

	directory     *signer.Directory
	site          site.Site
	warnedHost    sync.Once
	logger        *zap.Logger
	warnedExpired atomic.Bool
}

// DirectoryKey is one of a bot's keys.
type DirectoryKey struct {
	// File holds the private key, as PEM or a JWK.
	File string `json:"file"`
	// NotBefore and Expires are dates (midnight UTC) or RFC 3339 times. They default to a JWK's
	// own nbf and exp. An expired key is no longer published.
	NotBefore string `json:"not_before,omitempty"`
	Expires   string `json:"expires,omitempty"`
}

// CaddyModule returns the Caddy module information.
func (*Directory) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.web_bot_auth_directory", New: func() caddy.Module { return new(Directory) }}
}

// UnmarshalCaddyfile reads the directive:
//
//	web_bot_auth_directory [<matcher>] {
//		key <file> [{
//			not_before <date>
//			expires <date>
//		}]
//		authority <host...>|*
//		max_age <duration>
//	}
//
// Only key may be repeated.
func (d *Directory) UnmarshalCaddyfile(dispenser *caddyfile.Dispenser) error {
	p := caddyconf.NewParser(dispenser)
	err := p.Directive(caddyconf.Options{
		"key": caddyconf.Each(&d.Keys, func(k *DirectoryKey) error {
			return p.WithBlock(p.Args("<file>", &k.File), caddyconf.Options{
				"not_before": p.Args("<date>", &k.NotBefore),
				"expires":    p.Args("<date>", &k.Expires),
			})
		}),
		"authority": p.List(&d.Authority),
		"max_age":   p.Duration(&d.MaxAge),
	})
	if err != nil {
		return err
	}
	return p.Locate(d.compile(caddyconf.Adapting))
}

// compile checks the config, from a Caddyfile and from JSON, and sets d.directory if it read the keys.
func (d *Directory) compile(phase caddyconf.Phase) (err error) {
	if d.site.Hosts, err = site.ParseHosts(d.Authority); err != nil {
		return caddyconf.Place{Option: "authority"}.At(err)
	}
	config := signer.DirectoryConfig{Keys: make([]signer.DirectoryKey, len(d.Keys)), MaxAge: time.Duration(d.MaxAge)}
	for i, key := range d.Keys {
		pair, err := readSigningKey(key.File, phase)
		if err != nil {
			return caddyconf.Place{Option: "key", Index: i}.At(err)
		}
		entry := &config.Keys[i]
		if pair.Key != nil {
			*entry = signer.DirectoryKey{Key: pair.Private, NotBefore: pair.NotBefore, Expires: pair.Expires}
		}
		if err := setDate(&entry.NotBefore, key.NotBefore); err != nil {
			return caddyconf.Place{Option: "key", Index: i, Sub: "not_before"}.At(err)
		}
		if err := setDate(&entry.Expires, key.Expires); err != nil {
			return caddyconf.Place{Option: "key", Index: i, Sub: "expires"}.At(err)
		}
	}
	if slices.ContainsFunc(d.Keys, func(k DirectoryKey) bool { return phase.Defers(k.File) }) {
		return nil
	}
	d.directory, err = signer.NewDirectory(config)
	return err
}

// readSigningKey returns the zero pair for a file that is not to be read yet.
func readSigningKey(file string, phase caddyconf.Phase) (keys.Pair, error) {
	path, err := phase.Expand(file)
	if err != nil || phase.Defers(file) {
		return keys.Pair{}, err
	}
	return keys.ReadPrivate(path)
}

func setDate(into *time.Time, text string) error {
	if text == "" {
		return nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if date, err := time.Parse(layout, text); err == nil {
			*into = date
			return nil
		}
	}
	return fmt.Errorf("%q is not a date such as 2030-01-31 or 2030-01-31T12:00:00Z", text)
}

// Provision reads the keys.
func (d *Directory) Provision(ctx caddy.Context) error {
	if err := d.compile(caddyconf.Loading); err != nil {
		return err
	}
	server, err := caddyserver.Of(ctx)
	if err != nil {
		return err
	}
	d.site.Server, d.logger = server, ctx.Logger()
	d.warnIfExpired()
	return nil
}

func (d *Directory) warnIfExpired() {
	if d.directory.Expired() && !d.warnedExpired.Swap(true) {
		d.logger.Warn("every key of the directory has expired, so it is empty and verifiers will refuse the bot; add a new key")
	}
}

// ServeHTTP answers for the well-known path.
func (d *Directory) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	var message httpsig.Message
	d.site.Restore(r, &message)
	if message.Path() != signer.DirectoryPath {
		return next.ServeHTTP(w, r)
	}
	d.warnIfExpired()
	authority := message.Authority()
	if !d.site.Serves(r, message.Host) {
		// A signature would let whoever owns that host pass the bot's keys off as their own.
		authority = ""
		d.warnedHost.Do(func() {
			d.logger.Warn("the key directory was served unsigned, for a host that this site is not known to serve; if the host is yours, put it in the site address or in the authority option",
				zap.String("host", r.Host))
		})
	}
	if err := d.directory.Serve(w, r, authority); err != nil {
		return caddyhttp.Error(http.StatusInternalServerError, err)
	}
	return nil
}

var (
	_ caddy.Provisioner           = (*Directory)(nil)
	_ caddyfile.Unmarshaler       = (*Directory)(nil)
	_ caddyhttp.MiddlewareHandler = (*Directory)(nil)
)
