package webbotauth

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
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
	site          *site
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
	p := newParser(dispenser)
	err := p.directive(options{
		"key": repeatable(&d.Keys, func(k *DirectoryKey) error {
			return p.withBlock(p.args("<file>", &k.File), options{
				"not_before": p.args("<date>", &k.NotBefore),
				"expires":    p.args("<date>", &k.Expires),
			})
		}),
		"authority": p.list(&d.Authority),
		"max_age":   p.duration(&d.MaxAge),
	})
	if err != nil {
		return err
	}
	_, err = d.compile(deferPlaceholders)
	return p.locate(err)
}

// compile checks the config, from a Caddyfile and from JSON, and sets d.directory if it read the keys.
func (d *Directory) compile(files fileMode) (authority hostSet, err error) {
	if authority, err = parseAuthority(d.Authority); err != nil {
		return authority, place{option: "authority"}.at(err)
	}
	config := signer.DirectoryConfig{Keys: make([]signer.DirectoryKey, len(d.Keys)), MaxAge: time.Duration(d.MaxAge)}
	for i, key := range d.Keys {
		pair, err := readSigningKey(key.File, files)
		entry := &config.Keys[i]
		if pair.Key != nil {
			*entry = signer.DirectoryKey{Key: pair.Private, NotBefore: pair.NotBefore, Expires: pair.Expires}
		}
		if err := cmp.Or(
			place{"key", i, ""}.at(err),
			place{"key", i, "not_before"}.at(setDate(&entry.NotBefore, key.NotBefore)),
			place{"key", i, "expires"}.at(setDate(&entry.Expires, key.Expires)),
		); err != nil {
			return authority, err
		}
	}
	if !slices.ContainsFunc(config.Keys, func(k signer.DirectoryKey) bool { return k.Key == nil }) {
		d.directory, err = signer.NewDirectory(config)
	}
	return authority, err
}

// readSigningKey returns the zero pair for a file that is not to be read yet.
func readSigningKey(file string, files fileMode) (pair keys.Pair, err error) {
	err = files.withFile(file, func(path string) (err error) {
		pair, err = keys.ReadPrivate(path)
		return err
	})
	return pair, err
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
	authority, err := d.compile(readFiles)
	if err != nil {
		return err
	}
	keystore, err := keystoreOf(ctx)
	if err != nil {
		return err
	}
	d.site, d.logger = newSite(keystore.serverOf(ctx), authority, false), ctx.Logger()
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
	message, _ := d.site.message(r)
	if message.Path() != signer.DirectoryPath {
		return next.ServeHTTP(w, r)
	}
	d.warnIfExpired()
	authority := message.Authority()
	if !d.site.serves(r, message.Host) {
		// A signature would let whoever owns that host pass the bot's keys off as their own.
		authority = ""
		d.site.warnedAuthority.Do(func() {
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
