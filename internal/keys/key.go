// Package keys turns PEM and JWK text into keys that are safe to verify or sign with.
package keys

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddy-web-bot-auth/webbotauth/internal/edtable"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

// The sizes of RSA key that are usable. The upper one bounds what a verification can cost.
const minRSABits, maxRSABits = 2048, 8192

// Key is a usable public key. It does not change once it is in a [Set].
type Key struct {
	Public crypto.PublicKey
	// Ed25519 is Public in the form that verifies fastest, or nil for a key of another type.
	Ed25519 *edtable.Key
	// Thumbprint is computed from the key (RFC 7638). ID is the kid that its publisher chose.
	Thumbprint, ID string
	// Algorithms has two entries only for an RSA key that does not name its own.
	Algorithms []httpsig.Algorithm
	// NotBefore and Expires are zero when the key does not state them.
	NotBefore, Expires time.Time
}

// New checks that public is usable.
func New(public crypto.PublicKey) (*Key, error) {
	algorithms := httpsig.Algorithms(public)
	if algorithms == nil {
		return nil, errors.New("the key is not Ed25519, P-256, P-384 or RSA")
	}
	key := &Key{Public: public, Algorithms: algorithms}
	if public, ok := public.(ed25519.PublicKey); ok {
		key.Ed25519 = edtable.NewKey(public)
	}
	if err := key.checkStrength(); err != nil {
		return nil, err
	}
	sum, err := (&jose.JSONWebKey{Key: public}).Thumbprint(crypto.SHA256)
	if err != nil {
		return nil, err
	}
	key.Thumbprint = base64.RawURLEncoding.EncodeToString(sum)
	return key, nil
}

func (k *Key) checkStrength() error {
	switch key := k.Public.(type) {
	case ed25519.PublicKey:
		if k.Ed25519 == nil {
			return errors.New("the Ed25519 key is not a point on the curve")
		}
		if k.Ed25519.HasSmallOrder() {
			return errors.New("the Ed25519 key has small order, so anyone can sign for it")
		}
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits < minRSABits || bits > maxRSABits {
			return fmt.Errorf("the RSA key has %d bits; it needs %d to %d", bits, minRSABits, maxRSABits)
		}
		if key.E < 3 || key.E%2 == 0 {
			return errors.New("the RSA key's exponent must be odd and at least 3")
		}
	}
	return nil
}

// ValidAt reports whether now is within the key's dates. Skew applies to the start only: a new key
// may be used by a signer whose clock is ahead, but no key outlives its expiry.
func (k *Key) ValidAt(now time.Time, skew time.Duration) bool {
	return !now.Add(skew).Before(k.NotBefore) && (k.Expires.IsZero() || now.Before(k.Expires))
}

// IsTestKey reports whether this is a key from appendix B.1 of RFC 9421, whose private half is public.
func (k *Key) IsTestKey() bool {
	switch k.Thumbprint {
	case "BHj8s0GPnMEQtkaULIM-PLgEhLBbuGUQ1vMxmBWZzEo", // test-key-rsa
		"oD0HwocPBSfpNy5W3bpJeyFGY_IQ_YpqxSjQ3Yd-CLA", // test-key-rsa-pss
		"ydQXMtvbsOsZyFir-Y7A8t7fKEM1gbKPvyFkdpu4fvI", // test-key-ecc-p256
		"poqkLGiymh_W0uP6PZFw-dvez3QJT5SolqXBCW38r0U": // test-key-ed25519
		return true
	}
	return false
}

// IsThumbprint reports whether text has the form of a thumbprint.
func IsThumbprint(text string) bool {
	sum, err := base64.RawURLEncoding.Strict().DecodeString(text)
	return err == nil && len(sum) == crypto.SHA256.Size()
}
