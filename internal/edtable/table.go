package edtable

import (
	"encoding/binary"

	"filippo.io/edwards25519"
	"filippo.io/edwards25519/field"
)

// A layout trades a table's size against its speed. A scalar is cut into signed
// digits of width bits, and each digit costs one addition. One row of the table
// serves as many neighbouring digits as there are passes, and each pass after
// the first costs width doublings.
type layout struct{ width, passes int }

var (
	baseLayout    = layout{width: 12, passes: 1} // 22 additions, 5,280 KiB
	wideLayout    = layout{width: 11, passes: 1} // 23 additions, 2,760 KiB
	compactLayout = layout{width: 5, passes: 3}  // 51 additions and 10 doublings, 32 KiB
)

const (
	scalarBits  = 253
	addendBytes = 3 * 5 * 8

	// Bounds on every layout, which keep scratch space on the stack.
	maxRows   = 23
	maxDigits = 64
)

func (l layout) digits() int  { return (scalarBits + l.width - 1) / l.width }
func (l layout) rows() int    { return (l.digits() + l.passes - 1) / l.passes }
func (l layout) columns() int { return 1 << (l.width - 1) }
func (l layout) bytes() int   { return l.rows() * l.columns() * addendBytes }

// recode returns the digits of k, least significant first, each within
// (-columns, columns]. The top digit never carries: k is below 2²⁵² + 2¹²⁵, so
// that digit reaches columns only when the one beneath it is all but zero.
func (l layout) recode(k *edwards25519.Scalar) (digits [maxDigits]int16) {
	var padded [32 + 4]byte
	copy(padded[:], k.Bytes())
	carry := 0
	for i := range l.digits() {
		bit := i * l.width
		window := int(binary.LittleEndian.Uint32(padded[bit/8:])>>(bit%8)) & (1<<l.width - 1)
		digit := window + carry
		carry = (digit + l.columns() - 1) >> l.width
		digits[i] = int16(digit - carry<<l.width)
	}
	return digits
}

// A table holds [(column+1) · 2^(row·width·passes)]P for one point P, row after
// row. It never changes once built.
type table struct {
	layout
	multiples []addend
}

func newTable(p *edwards25519.Point, l layout) *table {
	t := &table{l, make([]addend, l.rows()*l.columns())}
	// Each batch of points takes one inversion: a row of a large table, or all of a small one.
	batch := make([]point, 0, min(len(t.multiples), max(l.columns(), 512)))
	out := t.multiples
	unit := new(edwards25519.Point).Set(p)
	for range l.rows() {
		multiple := edwards25519.NewIdentityPoint()
		for range l.columns() {
			x, y, z, _ := multiple.Add(multiple, unit).ExtendedCoordinates()
			batch = append(batch, point{x: *x, y: *y, z: *z})
		}
		if len(batch) == cap(batch) || len(batch) == len(out) {
			normalize(out, batch)
			out, batch = out[len(batch):], batch[:0]
		}
		// The row's last multiple has already been doubled width-1 times.
		unit.Set(multiple)
		for range l.width*l.passes - (l.width - 1) {
			unit.Double(unit)
		}
	}
	return t
}

// normalize converts points to addends with a single inversion (Montgomery's
// trick). It uses each point's t to hold the product of every z before it.
func normalize(out []addend, points []point) {
	product := new(field.Element).One()
	for i := range points {
		points[i].t = *product
		product.Multiply(product, &points[i].z)
	}
	inverse := invert(product)
	for i := len(points) - 1; i >= 0; i-- {
		p := &points[i]
		var zInv, x, y field.Element
		zInv.Multiply(&inverse, &p.t)
		inverse.Multiply(&inverse, &p.z)
		out[i].set(x.Multiply(&p.x, &zInv), y.Multiply(&p.y, &zInv))
	}
}

// accumulate adds [k]P to sum. A table of several passes doubles sum between
// them, so for such a table sum must start as the identity.
func (t *table) accumulate(sum *point, k *edwards25519.Scalar) {
	digits := t.recode(k)
	rows, columns := t.rows(), t.columns()
	var picked [maxRows]addend
	for pass := t.passes - 1; pass >= 0; pass-- {
		// Copying the addends out before using any lets their cache misses overlap.
		for row := range rows {
			if d := int(digits[row*t.passes+pass]); d != 0 {
				picked[row] = t.multiples[row*columns+max(d, -d)-1]
			}
		}
		for row := range rows {
			if d := digits[row*t.passes+pass]; d != 0 {
				sum.add(&picked[row], d < 0)
			}
		}
		if pass > 0 {
			sum.double(t.width)
		}
	}
}
