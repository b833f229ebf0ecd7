package signer

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

const (
	// DirectoryPath is where verifiers look for the keys of an origin.
	DirectoryPath = agents.WellKnownPath
	// DirectoryTag marks the signatures on a directory's response.
	DirectoryTag = "http-message-signatures-directory"
	// DefaultMaxAge is how long verifiers may cache a directory unless [DirectoryConfig] says otherwise.
	DefaultMaxAge = time.Hour
)

const (
	resignAfter = time.Hour
	// proofLifetime is long because key lists that are passed on stop working when it ends
	// (draft-ietf-webbotauth-httpsig-protocol-01, appendix C.8).
	proofLifetime = 7 * 24 * time.Hour
	// backdate allows for a verifier's slow clock, as it must refuse a proof from the future.
	backdate = time.Minute
	// maxEditions bounds the cache, since clients choose the port and any wildcard's label.
	maxEditions = 256
)

var proofComponents = []httpsig.Component{httpsig.MustComponent("@authority;req"), httpsig.MustComponent("content-digest")}

// DirectoryKey is a key to publish. Only its public half leaves the process.
type DirectoryKey struct {
	Key crypto.Signer
	// NotBefore and Expires are published as nbf and exp, unless zero. An expired key is left out.
	NotBefore, Expires time.Time
}

// DirectoryConfig describes a key directory. Only Keys is required.
type DirectoryConfig struct {
	Keys []DirectoryKey
	// MaxAge defaults to [DefaultMaxAge].
	MaxAge time.Duration
	// Now defaults to [time.Now].
	Now func() time.Time
}

// Directory serves a bot's public keys, signed by each of them. It is safe for concurrent use.
type Directory struct {
	pairs  []keys.Pair
	maxAge time.Duration
	now    func() time.Time

	mu       sync.Mutex
	editions map[string]*edition // by authority
}

// edition is the response for one authority, for a while.
type edition struct {
	body   []byte
	header map[string]string
	until  time.Time
}

// NewDirectory checks the keys.
func NewDirectory(config DirectoryConfig) (*Directory, error) {
	d := &Directory{maxAge: cmp.Or(config.MaxAge, DefaultMaxAge), now: config.Now, editions: map[string]*edition{}}
	if d.now == nil {
		d.now = time.Now
	}
	switch {
	case len(config.Keys) == 0:
		return nil, errors.New("a key is required")
	case len(config.Keys) > keys.MaxKeys:
		return nil, fmt.Errorf("verifiers take at most %d keys", keys.MaxKeys)
	case d.maxAge < time.Second:
		return nil, errors.New("the maximum age must be at least one second")
	}
	for i, key := range config.Keys {
		if err := d.add(key); err != nil {
			return nil, fmt.Errorf("key %d: %w", i+1, err)
		}
	}
	return d, nil
}

func (d *Directory) add(entry DirectoryKey) error {
	if entry.Key == nil {
		return errors.New("it is nil")
	}
	key, err := keys.New(entry.Key.Public())
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(d.pairs, func(p keys.Pair) bool { return p.Thumbprint == key.Thumbprint }):
		return errors.New("it is the same as an earlier one")
	case !entry.Expires.IsZero() && !entry.Expires.After(entry.NotBefore):
		return errors.New("it expires before it becomes valid")
	}
	key.NotBefore, key.Expires = entry.NotBefore, entry.Expires
	d.pairs = append(d.pairs, keys.Pair{Key: key, Private: entry.Key})
	return nil
}

// Expired reports whether every key has expired, so that the directory is empty.
func (d *Directory) Expired() bool {
	return !slices.ContainsFunc(d.pairs, func(p keys.Pair) bool { return published(p, d.now()) })
}

func published(pair keys.Pair, now time.Time) bool {
	return pair.Expires.IsZero() || now.Before(pair.Expires)
}

// Serve answers a request for [DirectoryPath]. The signatures tie the keys to authority, a host
// with any port, which must be the bot's own: never pass r.Host unchecked. With an empty authority
// the response is not signed. If there is an error, nothing was written.
func (d *Directory) Serve(w http.ResponseWriter, r *http.Request, authority string) error {
	header := w.Header()
	header.Set("Access-Control-Allow-Origin", "*")
	if !httpsig.IsGetOrHead(r.Method) {
		header.Set("Allow", "GET, HEAD, OPTIONS")
		status := http.StatusMethodNotAllowed
		if r.Method == http.MethodOptions {
			header.Set("Access-Control-Allow-Headers", "*")
			status = http.StatusNoContent
		}
		w.WriteHeader(status)
		return nil
	}
	e, err := d.editionFor(&httpsig.Message{Scheme: "https", Host: authority})
	if err != nil {
		return err
	}
	for name, value := range e.header {
		header.Set(name, value)
	}
	// A part of the body would not match Content-Digest, so Range is not passed on.
	whole := &http.Request{Method: r.Method, Header: http.Header{"If-None-Match": r.Header["If-None-Match"]}}
	http.ServeContent(w, whole, "", time.Time{}, bytes.NewReader(e.body))
	return nil
}

func (d *Directory) editionFor(request *httpsig.Message) (*edition, error) {
	now, authority := d.now(), request.Authority()
	d.mu.Lock()
	e := d.editions[authority]
	d.mu.Unlock()
	if e != nil && now.Before(e.until) {
		return e, nil
	}
	e, err := d.newEdition(request, now)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for other := range d.editions { // one at random, so that a flood rarely displaces the real host's
		if len(d.editions) < maxEditions {
			break
		}
		delete(d.editions, other)
	}
	d.editions[authority] = e
	return e, nil
}

func (d *Directory) newEdition(request *httpsig.Message, now time.Time) (e *edition, err error) {
	e = &edition{until: now.Add(resignAfter)}
	var pairs []keys.Pair
	var public []*keys.Key
	for _, pair := range d.pairs {
		if published(pair, now) {
			pairs, public = append(pairs, pair), append(public, pair.Key)
		}
		if now.Before(pair.Expires) && pair.Expires.Before(e.until) {
			e.until = pair.Expires
		}
	}
	if e.body, err = keys.MarshalSet(public); err != nil {
		return nil, err
	}
	sum, err := digest.Of(bytes.NewReader(e.body))
	if err != nil {
		return nil, err
	}
	e.header = map[string]string{
		"Content-Type": agents.MediaType,
		// Compression on the way would break the digest.
		"Cache-Control":                 fmt.Sprintf("public, max-age=%d, no-transform", d.maxAge/time.Second),
		"Etag":                          fmt.Sprintf(`"%.16x"`, sha256.Sum256(e.body)),
		"Access-Control-Expose-Headers": "*",
		digest.Field:                    sum,
	}
	if request.Host == "" || len(pairs) == 0 {
		return e, nil
	}
	response := &httpsig.Message{Status: http.StatusOK, Header: http.Header{digest.Field: {sum}}, Request: request}
	e.header["Signature-Input"], e.header["Signature"], err = prove(pairs, response, now.Add(-backdate), now.Add(d.maxAge+proofLifetime))
	return e, err
}

// prove signs the response with each key (appendix B.1), and returns Signature-Input and Signature.
func prove(pairs []keys.Pair, response *httpsig.Message, created, expires time.Time) (string, string, error) {
	inputs, values := make([]string, len(pairs)), make([]string, len(pairs))
	for i, pair := range pairs {
		signature, err := httpsig.New(fmt.Sprint("sig", i+1), proofComponents, httpsig.Params{
			Created: created.Unix(), Expires: expires.Unix(), KeyID: pair.Thumbprint, Alg: pair.Algorithms[0], Tag: DirectoryTag,
		})
		if err == nil {
			inputs[i], values[i], err = signature.Sign(pair.Private, pair.Algorithms[0], response)
		}
		if err != nil {
			return "", "", fmt.Errorf("signing the directory with key %s: %w", pair.Thumbprint, err)
		}
	}
	return strings.Join(inputs, ", "), strings.Join(values, ", "), nil
}
