package edtable

import (
	"encoding/binary"
	"math/bits"

	fp "github.com/cloudflare/circl/math/fp25519"
)

// invert returns 1/z, or zero if z is zero. The answer is checked, so a verdict
// does not depend on the rest of this file being right.
func invert(z *fp.Elt) fp.Elt {
	inverse := gcdInverse(z)
	if !isProduct(&one, &inverse, z) {
		fp.Inv(&inverse, z)
	}
	return inverse
}

const (
	limbBits = 62
	limbMask = 1<<limbBits - 1
)

// An integer is five limbs of limbBits bits, least significant first. Only the
// last has a sign.
type integer [5]int64

// prime is p = 2²⁵⁵ - 19.
var prime = integer{limbMask - 18, limbMask, limbMask, limbMask, 127}

// gcdInverse is the variable-time form of Bernstein and Yang, "Fast
// constant-time gcd computation and modular inversion". It takes about half
// as long as [fp.Inv], which would be nearly a third of the work in verify.
func gcdInverse(z *fp.Elt) fp.Elt {
	// Throughout, f = dz and g = ez modulo p. When g reaches zero, f is ±1.
	f, g := prime, toInteger(*z)
	d, e := integer{}, integer{1}
	delta := 1
	// Theorem 11.2 of the paper: 255-bit inputs need at most 738 steps.
	for steps := 0; steps < 738 && g[0]|g[1]|g[2]|g[3]|g[4] != 0; steps += limbBits {
		var u, v, q, r int64
		delta, u, v, q, r = divsteps(delta, f[0], g[0])
		oldF, oldD := f, d
		f.combine(u, v, &g)
		g.combine(r, q, &oldF)
		d.combine(u, v, &e)
		e.combine(r, q, &oldD)
	}
	inverse := d.toElement()
	if f[4] < 0 {
		fp.Neg(&inverse, &inverse)
	}
	return inverse
}

// divsteps runs limbBits division steps, which depend only on the lowest limbs.
// They take (f, g) to (uf + vg, qf + rg) / 2⁶².
func divsteps(delta int, f, g int64) (newDelta int, u, v, q, r int64) {
	u, r = 1, 1
	for left := limbBits; ; {
		zeros := bits.TrailingZeros64(uint64(g)|1<<(left&63)) & 63
		g, u, v = g>>zeros, u<<zeros, v<<zeros
		delta, left = delta+zeros, left-zeros
		if left == 0 {
			return delta, u, v, q, r
		}
		// Now g is odd. If delta is positive, (f, g) becomes (g, g - f), and otherwise (f, g + f).
		// A mask decides, since the processor could not foresee a branch.
		swap := int64(-delta) >> 63
		delta = (delta ^ int(swap)) - int(swap)
		g, q, r = g-swap+(f^swap), q-swap+(u^swap), r-swap+(v^swap)
		f, u, v = f+g&swap, u+q&swap, v+r&swap
	}
}

// combine sets a to (ua + vb + mp) / 2⁶², for the m in [0, 2⁶²) that makes the
// division exact. For f and g that is zero; d and e grow by at most p.
func (a *integer) combine(u, v int64, b *integer) {
	const inverseOf19 = 0x06bca1af286bca1b // modulo 2⁶²
	m := (u*a[0] + v*b[0]) * inverseOf19 & limbMask
	sum := int128{}.addProduct(u, a[0]).addProduct(v, b[0]).addProduct(m, -19).shift()
	for i := 1; i < 4; i++ {
		sum = sum.addProduct(u, a[i]).addProduct(v, b[i])
		a[i-1], sum = int64(sum.lo&limbMask), sum.shift()
	}
	sum = sum.addProduct(u, a[4]).addProduct(v, b[4]).addProduct(m, 1<<(255-4*limbBits))
	a[3], a[4] = int64(sum.lo&limbMask), int64(sum.shift().lo)
}

// An int128 is a signed integer in two's complement.
type int128 struct{ hi, lo uint64 }

func (s int128) addProduct(a, b int64) int128 {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	lo, carry := bits.Add64(s.lo, lo, 0)
	return int128{s.hi + hi + carry - uint64(a>>63&b+b>>63&a), lo}
}

// shift drops the lowest limb.
func (s int128) shift() int128 {
	return int128{uint64(int64(s.hi) >> limbBits), s.hi<<(64-limbBits) | s.lo>>limbBits}
}

func toInteger(z fp.Elt) (n integer) {
	fp.Modp(&z)
	var spill uint64
	for i := range 4 {
		word := binary.LittleEndian.Uint64(z[8*i:])
		n[i] = int64((word<<(2*i) | spill) & limbMask)
		spill = word >> (limbBits - 2*i)
	}
	n[4] = int64(spill)
	return n
}

// toElement reduces a modulo p by Horner's rule.
func (a *integer) toElement() (z fp.Elt) {
	radix := fp.Elt{limbBits / 8: 1 << (limbBits % 8)}
	for i := 4; i >= 0; i-- {
		var limb fp.Elt
		binary.LittleEndian.PutUint64(limb[:], uint64(max(a[i], -a[i])))
		if a[i] < 0 {
			fp.Neg(&limb, &limb)
		}
		fp.Mul(&z, &z, &radix)
		fp.Add(&z, &z, &limb)
	}
	return z
}
