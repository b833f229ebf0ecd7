package edtable

import (
	"math/big"
	"reflect"
	"testing"

	"filippo.io/edwards25519"
)

// extremeScalars puts each value at which recoding changes course into every
// digit alone, into every run of digits from the bottom, and beside the order.
func extremeScalars(s layout) []*edwards25519.Scalar {
	var all []*edwards25519.Scalar
	add := func(n *big.Int) {
		reduced := littleEndian(new(big.Int).Mod(n, groupOrder))
		all = append(all, must(edwards25519.NewScalar().SetCanonicalBytes(reduced)))
	}
	below252 := new(big.Int).Lsh(big.NewInt(1), 252)
	add(below252)
	below252.Sub(below252, big.NewInt(1))
	for _, digit := range []int{0, 1, s.columns() - 1, s.columns(), s.columns() + 1, 2*s.columns() - 1} {
		run := new(big.Int)
		for i := range s.digits() {
			alone := new(big.Int).Lsh(big.NewInt(int64(digit)), uint(i*s.width))
			add(alone)
			add(new(big.Int).Neg(alone))
			add(run.Or(run, alone).And(run, below252))
		}
	}
	return all
}

func TestAccumulate(t *testing.T) {
	for _, s := range layouts {
		t.Run(s.name(), func(t *testing.T) {
			rng := newRand()
			// A torsion component shows digits that are right only modulo the order.
			p := new(edwards25519.Point).ScalarBaseMult(randomScalar(rng))
			p.Add(p, torsion[1])
			table := newTable(&NewKey(new(edwards25519.Point).Negate(p).Bytes()).minusA, s)
			scalars := extremeScalars(s)
			for range 200 {
				scalars = append(scalars, randomScalar(rng))
			}
			for _, k := range scalars {
				var recoded digits
				table.recode(&recoded, (*[32]byte)(k.Bytes()))
				sum := identity()
				table.accumulate(&sum, &recoded)
				want := new(edwards25519.Point).VarTimeDoubleScalarBaseMult(k, p, edwards25519.NewScalar())
				if !sum.encodesTo((*[32]byte)(want.Bytes())) {
					t.Fatalf("wrong multiple for scalar %x", k.Bytes())
				}
			}
		})
	}
}

// Random scalars would miss one wrong entry among thousands.
func TestEveryBaseEntry(t *testing.T) {
	for _, table := range []*table{smallBaseTable(), baseTable()} {
		unit := edwards25519.NewGeneratorPoint()
		for row := range table.rows() {
			want := edwards25519.NewIdentityPoint()
			for column := range table.columns() {
				got := identity()
				got.add(&table.multiples[row*table.columns()+column], false)
				if plainPoint(got).Equal(want.Add(want, unit)) == 0 {
					t.Fatalf("%s: wrong entry at row %d, column %d", table.name(), row, column)
				}
			}
			unit.Double(want)
		}
	}
}

func TestLayoutBounds(t *testing.T) {
	for _, s := range layouts {
		if s.rows()*s.passes > maxDigits {
			t.Errorf("%s: %d rows have too many digits", s.name(), s.rows())
		}
	}
	if baseLayout.passes != 1 || smallBaseLayout.passes != 1 {
		t.Error("a base table would double the key's share of the sum")
	}
	if size := reflect.TypeFor[addend]().Size(); size != addendBytes {
		t.Errorf("an addend is %d bytes, but the budget counts %d", size, addendBytes)
	}
}
