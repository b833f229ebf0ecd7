package edtable

import (
	"crypto/ed25519"
	"encoding/binary"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"

	"filippo.io/edwards25519"
	"filippo.io/edwards25519/field"
)

var (
	layouts          = []layout{oneUseLayout, compactLayout, wideLayout, smallBaseLayout, baseLayout}
	wideThreshold    = int(tiers[0].threshold)
	compactThreshold = int(tiers[1].threshold)
)

func (s layout) name() string { return fmt.Sprintf("width=%d,passes=%d", s.width, s.passes) }

var (
	fieldOrder, _ = new(big.Int).SetString("7fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffed", 16)
	groupOrder, _ = new(big.Int).SetString("1000000000000000000000000000000014def9dea2f79cd65812631a5cf5d3ed", 16)
)

// signed is one input to Verify.
type signed struct {
	key      *Key
	msg, sig []byte
}

func testKey(n int) ed25519.PrivateKey {
	seed := make([]byte, ed25519.SeedSize)
	binary.LittleEndian.PutUint64(seed, uint64(n))
	return ed25519.NewKeyFromSeed(seed)
}

// sign signs the nth message, which is as long as a typical signature base.
func sign(key ed25519.PrivateKey, n int) signed {
	msg := make([]byte, 330)
	binary.LittleEndian.PutUint64(msg, uint64(n))
	return signed{NewKey(ed25519.PublicKey(key[ed25519.SeedSize:])), msg, ed25519.Sign(key, msg)}
}

// forged keeps the signature well formed, so that no early check rejects it.
func (s signed) forged() signed {
	return signed{s.key, append([]byte{'!'}, s.msg...), s.sig}
}

func must[T *edwards25519.Point | *edwards25519.Scalar | *field.Element](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newRand() *rand.ChaCha8 { return rand.NewChaCha8([32]byte{}) }

func randomBytes(rng *rand.ChaCha8, n int) []byte {
	b := make([]byte, n)
	_, _ = rng.Read(b)
	return b
}

func randomScalar(rng *rand.ChaCha8) *edwards25519.Scalar {
	return must(edwards25519.NewScalar().SetUniformBytes(randomBytes(rng, 64)))
}

func littleEndian(n *big.Int) []byte {
	b := n.FillBytes(make([]byte, 32))
	slices.Reverse(b)
	return b
}

func fromLittleEndian(b []byte) *big.Int {
	b = slices.Clone(b)
	slices.Reverse(b)
	return new(big.Int).SetBytes(b)
}

// accept is a caller that credits every valid signature.
func (c *Cache) accept(key *Key, msg, sig []byte) bool {
	valid := c.Verify(key, msg, sig)
	if valid {
		c.Credit(key)
	}
	return valid
}
