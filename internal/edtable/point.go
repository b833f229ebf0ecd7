package edtable

import "filippo.io/edwards25519/field"

// A point is (x/z, y/z), with t = xy/z. The formulas are those of Hisil, Wong,
// Carter and Dawson, "Twisted Edwards Curves Revisited", for a = -1, with the
// names of RFC 8032, Section 5.1.4. They are complete: no pair of curve points
// is an exception, and z is never zero.
type point struct{ x, y, z, t field.Element }

// An addend is an affine point in the form that is cheapest to add: (y+x)/2, (y-x)/2
// and xyd. Halving the usual three values saves doubling z in each addition.
type addend struct{ yPlusX, yMinusX, xyd field.Element }

var (
	half   = fraction(1, 2)
	curveD = new(field.Element).Negate(fraction(121665, 121666))
)

func fraction(numerator, denominator uint32) *field.Element {
	v := new(field.Element).One()
	return v.Mult32(v, denominator).Invert(v).Mult32(v, numerator)
}

func identity() point {
	var p point
	p.y.One()
	p.z.One()
	return p
}

func (q *addend) set(x, y *field.Element) {
	q.yPlusX.Add(y, x).Multiply(&q.yPlusX, half)
	q.yMinusX.Subtract(&q.yPlusX, x)
	q.xyd.Multiply(x, y).Multiply(&q.xyd, curveD)
}

// add sets p to p + q, or to p - q if negate is set.
func (p *point) add(q *addend, negate bool) {
	var a, b, c, e, f, g, h field.Element
	// Negating q negates its x, which swaps y+x with y-x, and z+c with z-c.
	plus, minus, sum, difference := &q.yPlusX, &q.yMinusX, &g, &f
	if negate {
		plus, minus, sum, difference = minus, plus, difference, sum
	}
	a.Subtract(&p.y, &p.x)
	b.Add(&p.y, &p.x)
	a.Multiply(&a, minus)
	b.Multiply(&b, plus)
	c.Multiply(&p.t, &q.xyd)
	e.Subtract(&b, &a)
	h.Add(&b, &a)
	sum.Add(&p.z, &c)
	difference.Subtract(&p.z, &c)
	p.x.Multiply(&e, &f)
	p.y.Multiply(&g, &h)
	p.t.Multiply(&e, &h)
	p.z.Multiply(&f, &g)
}

// double sets p to [2ⁿ]p, for a positive n.
func (p *point) double(n int) {
	var a, b, c, e, f, g, h field.Element
	for range n {
		e.Add(&p.x, &p.y)
		a.Square(&p.x)
		b.Square(&p.y)
		c.Square(&p.z)
		e.Square(&e)
		h.Add(&a, &b)
		g.Subtract(&a, &b)
		c.Add(&c, &c)
		e.Subtract(&h, &e)
		f.Add(&c, &g)
		p.x.Multiply(&e, &f)
		p.y.Multiply(&g, &h)
		p.z.Multiply(&f, &g)
	}
	p.t.Multiply(&e, &h) // doubling does not read t, so only the last needs it
}

// encodesTo reports whether enc is the canonical encoding of p (RFC 8032,
// Section 5.1.2).
func (p *point) encodesTo(enc [32]byte) bool {
	// A forgery has the wrong y, which shows without paying for an inversion.
	var x, y field.Element
	if _, err := y.SetBytes(enc[:]); err != nil || new(field.Element).Multiply(&y, &p.z).Equal(&p.y) == 0 {
		return false
	}
	zInv := invert(&p.z)
	x.Multiply(&p.x, &zInv)
	canonical := [32]byte(y.Bytes())
	canonical[31] |= byte(x.IsNegative() << 7)
	return canonical == enc
}
