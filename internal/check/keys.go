package check

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

const (
	fixKeySet = "Publish the output of: caddy web-bot-auth jwks bot.pem"
	fixNewKey = "Make a new key with: caddy web-bot-auth keygen --out bot.pem"
)

// keySet returns nil if the body has no usable key.
func (c *checker) keySet() *keys.Set {
	if text, _ := textfile.Decode(c.body); !bytes.Equal(text, c.body) {
		c.add(Failure, "key_set", "Save it as UTF-8 without one.", "the body starts with a byte order mark, which many JSON parsers refuse")
		return nil
	}
	set, err := keys.ParseSet(c.body)
	if err != nil {
		c.unusable(err)
		return nil
	}
	// The parser forgives what real directories get wrong, so that is looked for here.
	var published struct{ Keys []struct{ Nbf, Exp float64 } }
	_ = json.Unmarshal(c.body, &published) // fills in what it can
	switch {
	case published.Keys == nil:
		c.add(Failure, "key_set", fixKeySet, `a single JWK, not a set with a "keys" array`)
	case len(set.Keys) == 0:
		c.add(Failure, "key_set", fixKeySet, "the set has no usable key")
	default:
		c.pass("key_set", "a JWK Set; usable keys: %d", len(set.Keys))
	}
	for _, err := range set.Unusable {
		c.unusable(err)
	}
	for i, key := range published.Keys {
		if max(key.Nbf, key.Exp) >= keys.MillisecondsFrom {
			c.add(Warning, "key_validity", "Give nbf and exp in seconds.", "key %d has a date in milliseconds", i+1)
		}
	}
	if len(set.Keys) == 0 {
		return nil
	}
	return set
}

func (c *checker) unusable(err error) { c.add(Failure, "key_set", fixUnusable(err), "%v", err) }

func fixUnusable(err error) string {
	if errors.Is(err, keys.ErrPrivate) {
		return "Anyone can sign with it now: remove it and never use it again. " + fixNewKey
	}
	return fixKeySet
}

func (c *checker) keys(set *keys.Set) {
	c.each(set, "key_validity", "every key is within its dates", c.keyValidity)
	if !slices.ContainsFunc(set.Keys, func(k *keys.Key) bool { return k.ValidAt(c.now, 0) }) {
		c.add(Failure, "key_validity", "Publish a key that is valid now.", "no key is valid now")
	}
	c.each(set, "kid", "every kid is its key's thumbprint", c.keyID)
	c.each(set, "algorithm", "every key is Ed25519", func(check string, key *keys.Key) {
		if key.Algorithms[0] != httpsig.Ed25519 {
			c.add(Warning, check, "Cloudflare takes only Ed25519. "+fixNewKey, "key %s is for %s", key.Thumbprint, key.Algorithms[0])
		}
	})
	c.each(set, "test_key", "no key is a published test key", func(check string, key *keys.Key) {
		if key.IsTestKey() {
			c.add(Failure, check, fixNewKey, "key %s is an example from RFC 9421, which anyone can sign with", key.Thumbprint)
		}
	})
}

// each examines every key, and records one pass if that finds nothing.
func (c *checker) each(set *keys.Set, check, passed string, examine func(check string, key *keys.Key)) {
	for _, key := range set.Keys {
		examine(check, key)
	}
	if !slices.ContainsFunc(c.findings, func(f Finding) bool { return f.Check == check }) {
		c.pass(check, "%s", passed)
	}
}

func (c *checker) keyValidity(check string, key *keys.Key) {
	switch {
	case key.ValidAt(c.now, 0):
	case c.now.Before(key.NotBefore):
		c.add(Warning, check, "Do not sign requests with it before then.", "key %s is not valid until %s", key.Thumbprint, key.NotBefore.UTC().Format(time.RFC3339))
	default:
		c.add(Warning, check, "Remove it.", "key %s expired at %s", key.Thumbprint, key.Expires.UTC().Format(time.RFC3339))
	}
}

func (c *checker) keyID(check string, key *keys.Key) {
	switch key.ID {
	case key.Thumbprint:
	case "":
		c.add(Warning, check, "Set kid to the thumbprint, as some verifiers look keys up by it.", "key %s has no kid", key.Thumbprint)
	default:
		c.add(c.strictness(), check, "Set kid to the thumbprint.", "key %s has kid %.100q", key.Thumbprint, key.ID)
	}
}
