package check

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	// Unlike encoding/json, and like Cloudflare's validator, this package refuses a repeated member.
	"github.com/go-jose/go-jose/v4/json"

	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

var errNotEd25519 = errors.New("it is not Ed25519; Cloudflare says that it ignores such a key, but its validator refuses the directory")

// keys returns the Ed25519 keys that the validator would import. It does not use [keys.ParseSet],
// which forgives more, and which minds members that Cloudflare ignores.
func (c *cloudflare) keys() []*keys.Key {
	entries, err := jwkSet(bytes.TrimPrefix(c.body, []byte("\ufeff")))
	if err != nil {
		c.add(Failure, "key_set", fixKeySet, "not a JWK Set: %.200s", err.Error())
		return nil
	}
	var imported []*keys.Key
	otherTypes := 0
	for i, entry := range entries {
		key, err := entry.ed25519Key()
		switch {
		case errors.Is(err, errNotEd25519):
			otherTypes++
			c.add(Failure, "algorithm", "Publish only Ed25519 keys here.", "key %d: %v", i+1, err)
		case err != nil:
			c.add(Failure, "key_set", fixUnusable(err), "key %d: %v", i+1, err)
		case slices.ContainsFunc(imported, func(k *keys.Key) bool { return k.Thumbprint == key.Thumbprint }):
			c.add(Failure, "key_set", "Remove it.", "key %d is the same as an earlier one", i+1)
		default:
			imported = append(imported, key)
		}
	}
	if otherTypes == len(entries) {
		c.add(Failure, "key_set", fixNewKey, "the set has no Ed25519 key")
	}
	return imported
}

// object is a JSON object whose members' names count only in their exact letter case.
type object map[string]json.RawMessage

func jwkSet(body []byte) ([]object, error) {
	var set object
	if err := json.Unmarshal(body, &set); err != nil {
		return nil, err
	}
	return member[[]object](set, "keys")
}

func member[T string | []object](o object, name string) (value T, err error) {
	if raw, ok := o[name]; ok {
		if err := json.Unmarshal(raw, &value); err != nil {
			return value, fmt.Errorf("member %q: %w", name, err)
		}
		return value, nil
	}
	for _, other := range slices.Sorted(maps.Keys(o)) {
		if strings.EqualFold(other, name) {
			return value, fmt.Errorf("the member %q must be spelled %q", other, name)
		}
	}
	return value, fmt.Errorf("it has no member %q", name)
}

func (o object) ed25519Key() (*keys.Key, error) {
	if _, private := o["d"]; private {
		return nil, keys.ErrPrivate
	}
	for _, want := range [][2]string{{"kty", "OKP"}, {"crv", "Ed25519"}} {
		value, err := member[string](o, want[0])
		if err != nil {
			return nil, err
		}
		if value != want[1] {
			return nil, errNotEd25519
		}
	}
	x, err := member[string](o, "x")
	if err != nil {
		return nil, err
	}
	public, err := base64.RawURLEncoding.DecodeString(x)
	if err != nil || len(public) != ed25519.PublicKeySize || base64.RawURLEncoding.EncodeToString(public) != x {
		return nil, errors.New("its x is not 32 bytes in base64url without padding")
	}
	return keys.New(ed25519.PublicKey(public))
}
