// Package edtable verifies Ed25519 signatures several times faster than
// crypto/ed25519 for keys that verify often, and gives the same answer on every
// input. The field arithmetic is CIRCL's.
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
	"sync/atomic"

	"filippo.io/edwards25519"
	fp "github.com/cloudflare/circl/math/fp25519"
)

// These hold the multiples of B. A process with no busy key builds only the small one.
var (
	baseTable      = sync.OnceValue(func() *table { return newBaseTable(baseLayout) })
	smallBaseTable = sync.OnceValue(func() *table { return newBaseTable(smallBaseLayout) })
)

func newBaseTable(l layout) *table {
	y := fraction(4, 5) // RFC 8032, Section 5.1
	fp.Modp(&y)
	b, _ := decode(y) // which is on the curve
	return newTable(&b, l)
}

// A Key is a decoded public key, for use with one [Cache]. Keys with the same encoding share
// their tables.
type Key struct {
	id     keyID
	minusA addend
	usage  atomic.Pointer[keyUsage] // where the cache last had its tables, which saves a search
}

// NewKey returns nil unless pub encodes a point. Like crypto/ed25519, it accepts points of any order.
func NewKey(pub ed25519.PublicKey) *Key {
	if len(pub) != ed25519.PublicKeySize {
		return nil
	}
	negated := [32]byte(pub)
	negated[31] ^= signBit
	minusA, ok := decode(negated)
	if !ok {
		return nil
	}
	return &Key{id: keyID(pub), minusA: minusA}
}

// HasSmallOrder reports whether the key is one of the eight points for which anyone can sign.
func (k *Key) HasSmallOrder() bool {
	p := identity()
	p.add(&k.minusA, false)
	p.double(3)
	return fp.IsZero(&p.x) // Among the multiples of eight, only the identity has this x.
}

// verify is RFC 8032, Section 5.1.7, with the choices crypto/ed25519 makes: S
// must be canonical, the key is hashed as given, k is reduced before it
// multiplies A, the cofactor is not cleared, and R is compared as bytes.
// keyTable is that of -A, or nil if the key has none.
func verify(key *Key, keyTable *table, msg, sig []byte) bool {
	if len(sig) != ed25519.SignatureSize {
		return false
	}
	r, s := (*[32]byte)(sig), (*[32]byte)(sig[32:])
	if _, err := new(edwards25519.Scalar).SetCanonicalBytes(s[:]); err != nil {
		return false
	}
	base := baseTable
	if keyTable == nil {
		keyTable, base = newTable(&key.minusA, oneUseLayout), smallBaseTable
	}
	var k [32]byte
	challenge(&k, r, key.id[:], msg)
	return sumEncodesTo(r, keyTable, &k, base(), s)
}

// challenge sets k to the reduced hash of R, the key and the message.
func challenge(k, r *[32]byte, pub, msg []byte) {
	h := sha512.New()
	h.Write(r[:])
	h.Write(pub)
	h.Write(msg)
	scalar, _ := new(edwards25519.Scalar).SetUniformBytes(h.Sum(make([]byte, 0, sha512.Size))) // it fails only on a wrong length
	*k = [32]byte(scalar.Bytes())
}

// sumEncodesTo reports whether r encodes [k](-A) + [s]B, given the tables of those two points.
func sumEncodesTo(r *[32]byte, minusA *table, k *[32]byte, b *table, s *[32]byte) bool {
	var sum point
	sum.setSum(minusA, k, b, s)
	return sum.encodesTo(r)
}

func (p *point) setSum(minusA *table, k *[32]byte, b *table, s *[32]byte) {
	var kDigits, sDigits digits
	minusA.recode(&kDigits, k)
	b.recode(&sDigits, s)
	minusA.preload(&kDigits)
	b.preload(&sDigits)
	*p = point{}
	p.y, p.z = one, one // This is the identity, without the room for a copy on the stack.
	minusA.accumulate(p, &kDigits)
	b.accumulate(p, &sDigits)
}
