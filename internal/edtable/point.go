package edtable

import "filippo.io/edwards25519/field"

// A point is (x/z, y/z), with t = xy/z. The formulas are those of Hisil, Wong,
// Carter and Dawson, "Twisted Edwards Curves Revisited", for a = -1, with the
// names of RFC 8032, Section 5.1.4. They are complete: no pair of curve points
// is an exception, and z is never zero.
type point struct{ x, y, z, t field.Element }

// An addend is an affine point in the form that is cheapest to add.
type addend struct{ yPlusX, yMinusX, xy2d field.Element }

// twoD is twice the curve constant d = -121665/121666.
var twoD = func() *field.Element {
	one := new(field.Element).One()
	v := new(field.Element).Mult32(one, 121666)
	return v.Invert(v).Mult32(v, 2*121665).Negate(v)
}()

func identity() point {
	var p point
	p.y.One()
	p.z.One()
	return p
}

func (q *addend) set(x, y *field.Element) {
	q.yPlusX.Add(y, x)
	q.yMinusX.Subtract(y, x)
	q.xy2d.Multiply(x, y).Multiply(&q.xy2d, twoD)
}

// add sets p to p + q, or to p - q if negate is set.
func (p *point) add(q *addend, negate bool) {
	var a, b, c, d, e, f, g, h field.Element
	// Negating q negates its x, which swaps y+x with y-x, and d+c with d-c.
	plus, minus, sum, difference := &q.yPlusX, &q.yMinusX, &g, &f
	if negate {
		plus, minus, sum, difference = minus, plus, difference, sum
	}
	a.Subtract(&p.y, &p.x)
	b.Add(&p.y, &p.x)
	d.Add(&p.z, &p.z)
	a.Multiply(&a, minus)
	b.Multiply(&b, plus)
	c.Multiply(&p.t, &q.xy2d)
	e.Subtract(&b, &a)
	h.Add(&b, &a)
	sum.Add(&d, &c)
	difference.Subtract(&d, &c)
	p.finish(&e, &f, &g, &h)
}

func (p *point) double() {
	var a, b, c, e, f, g, h field.Element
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
	p.finish(&e, &f, &g, &h)
}

// finish sets p to (e/g, h/f), the last step of both addition and doubling.
func (p *point) finish(e, f, g, h *field.Element) {
	p.x.Multiply(e, f)
	p.y.Multiply(g, h)
	p.t.Multiply(e, h)
	p.z.Multiply(f, g)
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
