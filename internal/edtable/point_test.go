package edtable

import (
	"encoding/binary"
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"filippo.io/edwards25519"
	"filippo.io/edwards25519/field"
	fp "github.com/cloudflare/circl/math/fp25519"
)

// plainElement converts to the field of crypto/ed25519, without the arithmetic that is being tested.
func plainElement(z fp.Elt) *field.Element {
	return must(new(field.Element).SetBytes(littleEndian(new(big.Int).Mod(fromLittleEndian(z[:]), fieldOrder))))
}

// plainPoint panics unless p is on the curve.
func plainPoint(p point) *edwards25519.Point {
	return must(new(edwards25519.Point).SetExtendedCoordinates(plainElement(p.x), plainElement(p.y), plainElement(p.z), plainElement(p.t)))
}

// edgyElement has words at which carries change course, which random words all but never are.
func edgyElement(rng *rand.Rand) (z fp.Elt) {
	for i := 0; i < fp.Size; i += 8 {
		near := []uint64{0, 1 << 63, 1 << 32, math.MaxUint64 / 38, rng.Uint64()}[rng.IntN(5)]
		binary.LittleEndian.PutUint64(z[i:], near+[]uint64{0, 0, 1, 19, 38, 39}[rng.IntN(6)]-[]uint64{0, 1, 1, 19, 38}[rng.IntN(5)])
	}
	return z
}

// The formulas give the library operands of all 256 bits, and a signer can choose some of them.
func TestFieldAtItsEdges(t *testing.T) {
	rng := rand.New(newRand())
	for range 50000 {
		x, y := edgyElement(rng), edgyElement(rng)
		a, b := fromLittleEndian(x[:]), fromLittleEndian(y[:])
		var z fp.Elt
		expect := func(operation string, want *big.Int) {
			if fp.Modp(&z); z != fp.Elt(littleEndian(want.Mod(want, fieldOrder))) {
				t.Fatalf("%s of %v and %v: got %v, want %#x", operation, x, y, z, want)
			}
		}
		z = x
		expect("Modp", new(big.Int).Set(a))
		fp.Add(&z, &x, &y)
		expect("Add", new(big.Int).Add(a, b))
		fp.Sub(&z, &x, &y)
		expect("Sub", new(big.Int).Sub(a, b))
		fp.Neg(&z, &x)
		expect("Neg", new(big.Int).Neg(a))
		fp.Mul(&z, &x, &y)
		expect("Mul", new(big.Int).Mul(a, b))
		fp.Sqr(&z, &x)
		expect("Sqr", new(big.Int).Mul(a, a))
	}
}

func TestDecode(t *testing.T) {
	encodings := smallOrderEncodings()
	for n := range int64(19) {
		encodings = append(encodings, withBothSigns(big.NewInt(n))...)
		encodings = append(encodings, withBothSigns(new(big.Int).Add(fieldOrder, big.NewInt(n)))...)
	}
	rng := rand.New(newRand())
	for range 5000 {
		z := edgyElement(rng)
		encodings = append(encodings, z[:])
	}
	for _, enc := range encodings {
		want, err := new(edwards25519.Point).SetBytes(enc)
		q, ok := decode([32]byte(enc))
		if ok != (err == nil) {
			t.Fatalf("%x: decode says %v, edwards25519 says %v", enc, ok, err)
		}
		if !ok {
			continue
		}
		got := identity()
		got.add(&q, false)
		if plainPoint(got).Equal(want) == 0 {
			t.Fatalf("%x: wrong point", enc)
		}
	}
}
