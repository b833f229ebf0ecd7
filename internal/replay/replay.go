// Package replay remembers nonces, so that a signature with one works once.
package replay

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"
)

// Nonce is a 128-bit hash of an agent and the nonce it sent.
type Nonce [16]byte

// NewNonce scopes value to agent, so that one agent cannot use up another's nonces.
func NewNonce(agent, value string) Nonce {
	text := make([]byte, 0, 256)
	text = append(append(append(text, agent...), 0), value...)
	sum := sha256.Sum256(text)
	return Nonce(sum[:16])
}

// Discovered is the one share of all agents that are on no list.
const Discovered = ""

var (
	// ErrReplayed is returned for a nonce that was recorded before.
	ErrReplayed = errors.New("the nonce was used before")
	// ErrLate is returned once the time to remember a nonce has passed, as its first use may be forgotten.
	ErrLate = errors.New("the signature expired while it was being checked")
)

// Store records nonces.
type Store interface {
	// Record atomically remembers nonce until the given time, counting it against share: a listed
	// agent, or Discovered. Any error but the two above means that the store cannot tell. The text of
	// an error may be shown to clients.
	Record(ctx context.Context, nonce Nonce, share string, until time.Time) error
}
