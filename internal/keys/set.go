package keys

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// The limits of one key set.
const (
	MaxSetBytes = 256 << 10
	MaxKeys     = 64
)

// ErrPrivate marks a private key where a public one belongs.
var ErrPrivate = errors.New("it is a private key")

// Set is the keys published at one URL or in one file.
type Set struct {
	Keys []*Key
	// Unusable says why each other entry was left out.
	Unusable []error
}

// ParseSet reads a JWK Set, or one usable JWK. A bad entry does not spoil the set.
func ParseSet(text []byte) (*Set, error) {
	entries, single, err := jwkEntries(text)
	if err != nil {
		return nil, err
	}
	set := &Set{}
	var leaked []string
	for i, entry := range entries {
		var j jwk
		var key *Key
		err := json.Unmarshal(entry, &j) // fills in what it can, even when it fails
		if j.D != "" {
			err = ErrPrivate
			if public, err := j.material.key(); err == nil {
				leaked = append(leaked, public.Thumbprint)
			}
		} else if err == nil {
			key, err = j.key("verify")
		}
		switch {
		case err == nil:
			set.Keys = append(set.Keys, key)
		case single:
			return nil, fmt.Errorf(`neither a key set with a "keys" array nor one usable key: %w`, err)
		default:
			set.Unusable = append(set.Unusable, fmt.Errorf("key %d: %w", i+1, err))
		}
	}
	// Anyone can sign for a key whose private half stands beside it.
	set.Keys = slices.DeleteFunc(set.Keys, func(k *Key) bool { return slices.Contains(leaked, k.Thumbprint) })
	return set, nil
}

// jwkEntries returns the members of a JWK Set, or else the text itself as a single entry.
func jwkEntries(text []byte) (entries []json.RawMessage, single bool, err error) {
	if len(text) > MaxSetBytes {
		return nil, false, fmt.Errorf("the key set is larger than the limit of %d KiB", MaxSetBytes>>10)
	}
	var document struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := json.Unmarshal(text, &document); err != nil {
		return nil, false, fmt.Errorf("not a JSON key set: %w", err)
	}
	if document.Keys == nil {
		return []json.RawMessage{text}, true, nil
	}
	if n := len(document.Keys); n > MaxKeys {
		return nil, false, fmt.Errorf("the key set has %d keys; the limit is %d", n, MaxKeys)
	}
	return document.Keys, false, nil
}

// Find returns the key whose thumbprint is keyID, else the first whose kid is, else nil. It passes
// over the keys in except, which it knows by their thumbprints.
func (s *Set) Find(keyID string, except ...*Key) *Key {
	var byID *Key
	for _, key := range s.Keys {
		if key.Thumbprint != keyID && (byID != nil || key.ID != keyID) {
			continue
		}
		if slices.ContainsFunc(except, func(k *Key) bool { return k.Thumbprint == key.Thumbprint }) {
			continue
		}
		if key.Thumbprint == keyID {
			return key
		}
		byID = key
	}
	return byID
}
