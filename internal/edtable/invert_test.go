package edtable

import (
	"math/big"
	"testing"

	fp "github.com/cloudflare/circl/math/fp25519"
)

// The check in invert would hide a wrong gcdInverse, so this tests it directly.
func TestGCDInverse(t *testing.T) {
	var inputs [][]byte
	for bit := range 255 {
		power := new(big.Int).Lsh(big.NewInt(1), uint(bit))
		inputs = append(inputs,
			littleEndian(power),
			littleEndian(new(big.Int).Sub(power, big.NewInt(1))),
			littleEndian(new(big.Int).Sub(fieldOrder, power)))
	}
	rng := newRand()
	for range 10000 {
		inputs = append(inputs, randomBytes(rng, 32))
	}
	for _, in := range inputs {
		z := fp.Elt(in)
		if got, want := plainElement(gcdInverse(&z)), plainElement(z); got.Equal(want.Invert(want)) == 0 {
			t.Fatalf("1/%x: got %x", in, got.Bytes())
		}
	}
}

func BenchmarkInvert(b *testing.B) {
	rng := newRand()
	inputs := make([]*fp.Elt, 8192)
	for i := range inputs {
		inputs[i] = new(fp.Elt(randomBytes(rng, 32)))
	}
	b.Run("gcd", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			invert(inputs[i%len(inputs)])
		}
	})
	b.Run("field", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			fp.Inv(new(fp.Elt), inputs[i%len(inputs)])
		}
	})
}
