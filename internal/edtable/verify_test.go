package edtable

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha512"
	"encoding/hex"
	"math/big"
	"slices"
	"testing"

	"filippo.io/edwards25519"
)

// torsion holds the eight points of small order, as multiples of a generator.
var torsion = func() (all [8]*edwards25519.Point) {
	enc, _ := hex.DecodeString("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05")
	generator := must(new(edwards25519.Point).SetBytes(enc))
	all[0] = edwards25519.NewIdentityPoint()
	for i := 1; i < len(all); i++ {
		all[i] = new(edwards25519.Point).Add(all[i-1], generator)
	}
	return all
}()

// withBothSigns returns the two encodings that have this y.
func withBothSigns(y *big.Int) [][]byte {
	return [][]byte{littleEndian(y), littleEndian(new(big.Int).SetBit(y, 255, 1))}
}

// smallOrderEncodings returns every encoding of every torsion point: y may be
// unreduced, and an x of zero may carry a sign.
func smallOrderEncodings() (all [][]byte) {
	for _, p := range torsion[:5] { // the rest are their negations
		y := fromLittleEndian(p.Bytes())
		all = append(all, withBothSigns(y.SetBit(y, 255, 0))...)
		if y.Add(y, fieldOrder).BitLen() <= 255 {
			all = append(all, withBothSigns(y)...)
		}
	}
	return all
}

// withTorsion encodes [n]B plus a torsion point.
func withTorsion(n *edwards25519.Scalar, i int) []byte {
	p := new(edwards25519.Point).ScalarBaseMult(n)
	return p.Add(p, torsion[i%len(torsion)]).Bytes()
}

// signRaw signs with the secret a and the nonce r, whatever pub and encodedR hold.
func signRaw(a, r *edwards25519.Scalar, pub, encodedR, msg []byte) []byte {
	digest := sha512.Sum512(slices.Concat(encodedR, pub, msg))
	k := must(edwards25519.NewScalar().SetUniformBytes(digest[:]))
	return slices.Concat(encodedR, k.MultiplyAdd(k, a, r).Bytes())
}

// A judge compares verify with crypto/ed25519 for one key, without a table and with some.
type judge struct {
	t      *testing.T
	pub    ed25519.PublicKey
	key    *Key // nil if pub is not a point
	tables []*table
}

func newJudge(t *testing.T, pub []byte, layouts ...layout) judge {
	j := judge{t: t, pub: pub, key: NewKey(pub), tables: []*table{nil}}
	if j.key == nil {
		return j
	}
	for _, s := range layouts {
		j.tables = append(j.tables, newTable(&j.key.minusA, s))
	}
	return j
}

// verdict returns the common answer, and fails the test if there is none.
func (j judge) verdict(msg, sig []byte) bool {
	j.t.Helper()
	want := ed25519.Verify(j.pub, msg, sig)
	for i, table := range j.tables {
		if got := j.key != nil && verify(j.key, table, msg, sig); got != want {
			j.t.Fatalf("table %d says %v, crypto/ed25519 says %v\npub %x\nmsg %x\nsig %x", i, got, want, j.pub, msg, sig)
		}
	}
	return want
}

func TestHonestSignatures(t *testing.T) {
	rng := newRand()
	for n := range 10 {
		key := testKey(n)
		j := newJudge(t, key[ed25519.SeedSize:], compactLayout, wideLayout)
		for length := n; length < 400; length += 10 {
			msg := randomBytes(rng, length)
			sig := ed25519.Sign(key, msg)
			if !j.verdict(msg, sig) || j.verdict(append(msg, 0), sig) {
				t.Fatalf("key %d: wrong verdict on a message of %d bytes", n, length)
			}
		}
	}
}

func TestDamagedSignatures(t *testing.T) {
	in := sign(testKey(0), 0)
	j := newJudge(t, in.key.id[:], compactLayout, wideLayout)
	var damaged [][]byte
	for bit := range 8 * len(in.sig) {
		sig := slices.Clone(in.sig)
		sig[bit/8] ^= 1 << (bit % 8)
		damaged = append(damaged, sig)
	}
	for length := range len(in.sig) {
		damaged = append(damaged, in.sig[:length], slices.Concat(in.sig, make([]byte, length+1)))
	}
	s := fromLittleEndian(in.sig[32:])
	for s.Add(s, groupOrder).BitLen() <= 256 {
		damaged = append(damaged, slices.Concat(in.sig[:32], littleEndian(s)))
	}
	for _, sig := range damaged {
		if j.verdict(in.msg, sig) {
			t.Errorf("accepted %x", sig)
		}
	}
}

// The hash covers R, so only a signer can make an R whose sign alone is wrong.
func TestNegatedR(t *testing.T) {
	rng := newRand()
	a := randomScalar(rng)
	j := newJudge(t, withTorsion(a, 0), compactLayout, wideLayout)
	for range 20 {
		r := randomScalar(rng)
		encodedR := withTorsion(r, 0)
		encodedR[31] ^= 0x80
		if sig := signRaw(a, r, j.pub, encodedR, nil); j.verdict(nil, sig) {
			t.Errorf("accepted %x", sig)
		}
	}
}

// Clearing the cofactor would accept all of these; crypto/ed25519 accepts only
// those whose torsion components cancel.
func TestMixedOrder(t *testing.T) {
	rng := newRand()
	for keyTorsion := range torsion {
		a := randomScalar(rng)
		j := newJudge(t, withTorsion(a, keyTorsion), compactLayout, wideLayout)
		verdicts := map[bool]int{}
		for i := range 64 {
			r := randomScalar(rng)
			verdicts[j.verdict(nil, signRaw(a, r, j.pub, withTorsion(r, i), nil))]++
		}
		if len(verdicts) != 2 {
			t.Errorf("torsion %d: verdicts %v, want some of each", keyTorsion, verdicts)
		}
	}
}

// With S = 0 and a key of small order, the sum has small order too, so every
// such R is sometimes the right point, and only its encoding decides.
func TestSmallOrder(t *testing.T) {
	encodings := smallOrderEncodings()
	if len(encodings) != 14 {
		t.Fatalf("%d encodings, want 8 canonical and 6 others", len(encodings))
	}
	for _, pub := range encodings {
		j := newJudge(t, pub, compactLayout, wideLayout)
		accepted := 0
		for _, r := range encodings {
			canonical := bytes.Equal(r, must(new(edwards25519.Point).SetBytes(r)).Bytes())
			for msg := range byte(8) {
				if j.verdict([]byte{msg}, slices.Concat(r, make([]byte, 32))) {
					accepted++
					if !canonical {
						t.Errorf("key %x: accepted non-canonical R %x", pub, r)
					}
				}
			}
			if j.verdict(nil, slices.Concat(r, littleEndian(groupOrder))) {
				t.Errorf("key %x: accepted the group order as S", pub)
			}
		}
		if accepted == 0 {
			t.Errorf("key %x: nothing accepted", pub)
		}
	}
}

func TestOnlyTorsionPointsHaveSmallOrder(t *testing.T) {
	rng := newRand()
	for i, pub := range smallOrderEncodings() {
		if !NewKey(pub).HasSmallOrder() {
			t.Errorf("%x is taken to have large order", pub)
		}
		if mixed := withTorsion(randomScalar(rng), i); NewKey(mixed).HasSmallOrder() {
			t.Errorf("%x is taken to have small order", mixed)
		}
	}
}

// The identity as a key accepts ([S]B, S), which lets a test choose S.
func TestExtremeS(t *testing.T) {
	j := newJudge(t, torsion[0].Bytes(), compactLayout)
	for _, s := range extremeScalars(baseLayout) {
		if !j.verdict(nil, slices.Concat(withTorsion(s, 0), s.Bytes())) {
			t.Errorf("rejected S = %x", s.Bytes())
		}
	}
}

// These are all the keys with an unreduced y. Some are not on the curve.
func TestUnreducedKeys(t *testing.T) {
	in := sign(testKey(0), 0)
	for excess := range int64(19) {
		for _, pub := range withBothSigns(new(big.Int).Add(fieldOrder, big.NewInt(excess))) {
			if newJudge(t, pub, compactLayout).verdict(in.msg, in.sig) {
				t.Errorf("key %x accepted another key's signature", pub)
			}
		}
	}
}

func FuzzVerify(f *testing.F) {
	in := sign(testKey(0), 0)
	f.Add(in.key.id[:], in.msg, in.sig, byte(0), byte(0), true)
	for i, enc := range smallOrderEncodings() {
		f.Add(enc, []byte{}, slices.Concat(enc, make([]byte, 32)), byte(i), byte(i/2), false)
	}
	f.Fuzz(func(t *testing.T, key, msg, sig []byte, keyTorsion, rTorsion byte, wide bool) {
		s := compactLayout
		if wide {
			s = wideLayout
		}
		pub := make([]byte, ed25519.PublicKeySize)
		copy(pub, key)
		newJudge(t, pub, s).verdict(msg, sig)

		// Mutation alone finds almost no valid signatures, so the same bytes also
		// serve as a secret and a nonce.
		scalar := func(b []byte) *edwards25519.Scalar {
			var padded [64]byte
			copy(padded[:], b)
			return must(edwards25519.NewScalar().SetUniformBytes(padded[:]))
		}
		a, r := scalar(key), scalar(sig)
		j := newJudge(t, withTorsion(a, int(keyTorsion)), s)
		for _, i := range []int{0, int(rTorsion)} {
			j.verdict(msg, signRaw(a, r, j.pub, withTorsion(r, i), msg))
		}
	})
}
