package edtable

import (
	"math/big"
	"testing"

	"filippo.io/edwards25519/field"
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
		z := must(new(field.Element).SetBytes(in))
		if got := gcdInverse(z); got.Equal(new(field.Element).Invert(z)) == 0 {
			t.Fatalf("1/%x: got %x", in, got.Bytes())
		}
	}
}

func BenchmarkInvert(b *testing.B) {
	rng := newRand()
	inputs := make([]*field.Element, 8192)
	for i := range inputs {
		inputs[i] = must(new(field.Element).SetBytes(randomBytes(rng, 32)))
	}
	b.Run("gcd", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			invert(inputs[i%len(inputs)])
		}
	})
	b.Run("field", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			new(field.Element).Invert(inputs[i%len(inputs)])
		}
	})
}
