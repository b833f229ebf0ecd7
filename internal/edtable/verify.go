// Package edtable verifies Ed25519 signatures several times faster than
// crypto/ed25519 for keys that verify often, and gives the same answer on every
// input.
//
// Verification computes [S]B - [k]A, and most of its cost is doubling points.
// With multiples of the base point B and of the key A precomputed, a few dozen
// additions remain. Start at [Cache.Verify], then read verify for the
// cryptography and usage for which keys get a table.
//
// Everything here runs in variable time, so it must only see public data.
package edtable

import (
	"crypto/ed25519"
	"crypto/sha512"
	"sync"

	"filippo.io/edwards25519"
)

// baseTable holds the multiples of B. A process with no busy key never builds it.
var baseTable = sync.OnceValue(func() *table {
	return newTable(edwards25519.NewGeneratorPoint(), baseLayout)
})

// negatedKey sets a to -A and returns it, or returns nil if pub does not encode a
// point A. Like crypto/ed25519, it accepts non-canonical encodings and points of
// any order.
func negatedKey(a *edwards25519.Point, pub ed25519.PublicKey) *edwards25519.Point {
	if _, err := a.SetBytes(pub); err != nil {
		return nil
	}
	return a.Negate(a)
}

// newKeyTable returns the table of -A, or nil if pub does not encode a point A.
func newKeyTable(pub ed25519.PublicKey, l layout) *table {
	minusA := negatedKey(new(edwards25519.Point), pub)
	if minusA == nil {
		return nil
	}
	return newTable(minusA, l)
}

// verify is RFC 8032, Section 5.1.7, with the choices crypto/ed25519 makes: S
// must be canonical, the key is hashed as given, k is reduced before it
// multiplies A, the cofactor is not cleared, and R is compared as bytes.
// keyTable is that of -A, or nil if the key has none.
func verify(keyTable *table, pub ed25519.PublicKey, msg, sig []byte) bool {
	if len(sig) != ed25519.SignatureSize {
		return false
	}
	r := [32]byte(sig)
	s, err := new(edwards25519.Scalar).SetCanonicalBytes(sig[32:])
	if err != nil {
		return false
	}

	h := sha512.New()
	h.Write(r[:])
	h.Write(pub)
	h.Write(msg)
	k, err := new(edwards25519.Scalar).SetUniformBytes(h.Sum(make([]byte, 0, sha512.Size)))
	if err != nil {
		return false
	}

	if keyTable == nil {
		// This is the arithmetic of crypto/ed25519. Only the last step is quicker.
		minusA := negatedKey(new(edwards25519.Point), pub)
		if minusA == nil {
			return false
		}
		x, y, z, t := new(edwards25519.Point).VarTimeDoubleScalarBaseMult(k, minusA, s).ExtendedCoordinates()
		return (&point{*x, *y, *z, *t}).encodesTo(r)
	}
	sum := identity()
	keyTable.accumulate(&sum, k)
	baseTable().accumulate(&sum, s)
	return sum.encodesTo(r)
}
