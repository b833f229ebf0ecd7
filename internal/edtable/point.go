package edtable

import fp "github.com/cloudflare/circl/math/fp25519"

// A point is (x/z, y/z), with t = xy/z. The formulas are those of Hisil, Wong,
// Carter and Dawson, "Twisted Edwards Curves Revisited", for a = -1, with the
// names of RFC 8032, Section 5.1.4. They are complete: no pair of curve points
// is an exception, and z is never zero.
type point struct{ x, y, z, t fp.Elt }

// An addend is an affine point in the form that is cheapest to add: (y+x)/2, (y-x)/2
// and xyd. Halving the usual three values saves doubling z in each addition.
type addend struct{ yPlusX, yMinusX, xyd fp.Elt }

var (
	one    = fp.Elt{1}
	half   = fraction(1, 2)
	curveD = fraction(-121665, 121666)
)

func fraction(numerator, denominator int64) fp.Elt {
	n, d := (&integer{numerator}).toElement(), (&integer{denominator}).toElement()
	fp.Inv(&d, &d)
	fp.Mul(&n, &n, &d)
	return n
}

func identity() point { return point{y: one, z: one} }

func (q *addend) set(x, y *fp.Elt) {
	fp.Add(&q.yPlusX, y, x)
	fp.Mul(&q.yPlusX, &q.yPlusX, &half)
	fp.Sub(&q.yMinusX, &q.yPlusX, x)
	fp.Mul(&q.xyd, x, y)
	fp.Mul(&q.xyd, &q.xyd, &curveD)
}

// add sets p to p + q, or to p - q if negate is set.
func (p *point) add(q *addend, negate bool) {
	var a, b, c, e, f, g, h fp.Elt
	// Negating q negates its x, which swaps y+x with y-x, and z+c with z-c.
	plus, minus, sum, difference := &q.yPlusX, &q.yMinusX, &g, &f
	if negate {
		plus, minus, sum, difference = minus, plus, difference, sum
	}
	fp.Sub(&a, &p.y, &p.x)
	fp.Add(&b, &p.y, &p.x)
	fp.Mul(&c, &p.t, &q.xyd)
	fp.Mul(&a, &a, minus)
	fp.Mul(&b, &b, plus)
	fp.Add(sum, &p.z, &c)
	fp.Sub(difference, &p.z, &c)
	fp.Sub(&e, &b, &a)
	fp.Add(&h, &b, &a)
	fp.Mul(&p.x, &e, &f)
	fp.Mul(&p.y, &g, &h)
	fp.Mul(&p.t, &e, &h)
	fp.Mul(&p.z, &f, &g)
}

// double sets p to [2ⁿ]p, for a positive n.
func (p *point) double(n int) {
	var a, b, c, e, f, g, h fp.Elt
	for range n {
		fp.Add(&e, &p.x, &p.y)
		fp.Sqr(&a, &p.x)
		fp.Sqr(&b, &p.y)
		fp.Sqr(&c, &p.z)
		fp.Sqr(&e, &e)
		fp.Add(&h, &a, &b)
		fp.Sub(&g, &a, &b)
		fp.Add(&c, &c, &c)
		fp.Sub(&e, &h, &e)
		fp.Add(&f, &c, &g)
		fp.Mul(&p.y, &g, &h)
		fp.Mul(&p.x, &e, &f)
		fp.Mul(&p.z, &f, &g)
	}
	fp.Mul(&p.t, &e, &h) // doubling does not read t, so only the last needs it
}

// signBit is where the last byte of an encoding holds the lowest bit of x.
const signBit = 0x80

// decode is RFC 8032, Section 5.1.3. Like crypto/ed25519, it also accepts a y that
// is not reduced, and a sign on an x of zero.
func decode(enc [32]byte) (q addend, ok bool) {
	var x, u, v fp.Elt
	y := fp.Elt(enc)
	y[31] &^= signBit
	fp.Sqr(&u, &y)
	fp.Mul(&v, &u, &curveD)
	fp.Sub(&u, &u, &one)
	fp.Add(&v, &v, &one)
	if !fp.InvSqrt(&x, &u, &v) {
		return q, false
	}
	if fp.Modp(&x); x[0]<<7 != enc[31]&signBit {
		fp.Neg(&x, &x)
	}
	q.set(&x, &y)
	return q, true
}

// encodesTo reports whether enc is the canonical encoding of p (RFC 8032,
// Section 5.1.2).
func (p *point) encodesTo(enc *[32]byte) bool {
	y := fp.Elt(*enc)
	y[31] &^= signBit
	// A forgery has the wrong y, which shows without paying for an inversion.
	if !isProduct(&p.y, &y, &p.z) {
		return false
	}
	x := invert(&p.z)
	fp.Mul(&x, &x, &p.x)
	fp.Modp(&x)
	fp.Modp(&y)
	y[31] |= x[0] << 7
	return y == *enc
}

// isProduct reports whether product = ab.
func isProduct(product, a, b *fp.Elt) bool {
	var difference fp.Elt
	fp.Mul(&difference, a, b)
	fp.Sub(&difference, &difference, product)
	return fp.IsZero(&difference)
}
