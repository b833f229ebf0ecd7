// Package replay remembers nonces, so that a signature with one works once.
package replay

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/netip"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/quota"
)

// Nonce is a 128-bit hash of a signer and the nonce that it sent.
type Nonce [16]byte

// NewNonce ties value to a scope, such as the signing key, so that one signer cannot use up
// another's nonces.
func NewNonce(scope, value string) Nonce {
	text := make([]byte, 0, 160)
	text = append(append(append(text, scope...), 0), value...)
	sum := sha256.Sum256(text)
	return Nonce(sum[:16])
}

// Class says how an agent came to be trusted.
type Class = quota.Class

// The classes of agent.
const (
	Named      = quota.Named
	Registered = quota.Registered
	Discovered = quota.Discovered
)

// Share says whose part of a store a nonce takes.
type Share struct {
	Class Class
	// Name is a bot's name, a registry agent's identifier, or empty for all discovered agents.
	Name string
}

// Use is one request's use of a nonce, in a signature that has proved genuine.
type Use struct {
	Nonce Nonce
	Share Share
	// Created and Expires are the signature's.
	Created, Expires time.Time
	// Skew is the largest clock skew with which any verifier that uses the store accepts signatures.
	Skew time.Duration
	// Now is when the nonce is checked.
	Now time.Time
	// Client is the sender's address. It is invalid if the sender is to get no grace, now or later.
	Client netip.Addr
	// Repeatable says that this request may repeat an earlier use by the same client.
	Repeatable bool
}

// Grace is how long after its first use the same client may repeat a nonce.
const Grace = 10 * time.Second

// FirstUse is what a store keeps of a nonce's first use, in order to recognise a repeat.
type FirstUse struct {
	Client  [16]byte
	At      int64 // Unix time in milliseconds
	Expires int64 // Unix time
}

// First returns what to keep of u if it is the first use. It is false if u earns no grace.
func (u *Use) First() (FirstUse, bool) {
	return FirstUse{u.Client.As16(), u.Now.UnixMilli(), u.Expires.Unix()}, u.Client.IsValid()
}

// Allows reports whether u is a repeat within the [Grace].
func (f FirstUse) Allows(u *Use) bool {
	// Concurrent requests, and other nodes' clocks, can put a repeat before the first use. A
	// signature that expires later than the first would outlive the record of its nonce.
	return u.Repeatable && u.Client.IsValid() && u.Client.As16() == f.Client &&
		u.Now.Sub(time.UnixMilli(f.At)).Abs() <= Grace && u.Expires.Unix() <= f.Expires
}

var (
	// ErrReplayed is returned for a nonce that was recorded before.
	ErrReplayed = errors.New("the nonce was used before")
	// ErrLate is returned for a signature so old that an earlier use of its nonce may have been forgotten.
	ErrLate = errors.New("the signature expired too long ago to tell whether its nonce was used")
)

// Unreachable is the error of a shared store that did not answer properly. Its text leaves out the
// cause, which names the server.
type Unreachable struct{ Cause error }

func (*Unreachable) Error() string { return "the shared nonce store did not answer" }

// Store records nonces. It is safe for concurrent use, and keeps no pointer that it is given.
type Store interface {
	// Record atomically remembers a nonce for as long as its signature can be accepted. It returns
	// nil for the first use and for a repeat within the [Grace]. Any error but [ErrReplayed] and
	// [ErrLate] means that the store cannot tell. The text of an error may be shown to clients.
	Record(ctx context.Context, use *Use) error
	// Spent reports whether Record would certainly return [ErrReplayed]. It records nothing.
	Spent(ctx context.Context, use *Use) bool
}
