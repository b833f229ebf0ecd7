package edtable

import (
	"encoding/binary"

	"filippo.io/edwards25519"
	"filippo.io/edwards25519/field"
)

// A shape trades a table's size against its speed. A scalar is cut into signed
// digits of width bits, and each digit costs one addition. One row of the table
// serves as many neighbouring digits as there are passes, and each pass after
// the first costs width doublings.
type shape struct{ width, passes int }

var (
	baseShape    = shape{width: 12, passes: 1} // 22 additions, 5,280 KiB
	wideShape    = shape{width: 9, passes: 1}  // 29 additions, 870 KiB
	compactShape = shape{width: 5, passes: 5}  // 51 additions and 20 doublings, 21 KiB
)

const (
	scalarBits  = 253
	addendBytes = 3 * 5 * 8

	// Bounds on every shape, which keep scratch space on the stack.
	maxRows   = 29
	maxDigits = 64
)

func (s shape) digits() int  { return (scalarBits + s.width - 1) / s.width }
func (s shape) rows() int    { return (s.digits() + s.passes - 1) / s.passes }
func (s shape) columns() int { return 1 << (s.width - 1) }
func (s shape) bytes() int   { return s.rows() * s.columns() * addendBytes }

// recode returns the digits of k, least significant first, each within
// (-columns, columns]. The top digit never carries: k is below 2²⁵² + 2¹²⁵, so
// that digit reaches columns only when the one beneath it is all but zero.
func (s shape) recode(k *edwards25519.Scalar) (digits [maxDigits]int16) {
	var padded [32 + 4]byte
	copy(padded[:], k.Bytes())
	carry := 0
	for i := range s.digits() {
		bit := i * s.width
		window := int(binary.LittleEndian.Uint32(padded[bit/8:])>>(bit%8)) & (1<<s.width - 1)
		digit := window + carry
		carry = (digit + s.columns() - 1) >> s.width
		digits[i] = int16(digit - carry<<s.width)
	}
	return digits
}

// A table holds [(column+1) · 2^(row·width·passes)]P for one point P, row after
// row. It never changes once built.
type table struct {
	shape
	multiples []addend
}

func newTable(p *edwards25519.Point, s shape) *table {
	t := &table{s, make([]addend, s.rows()*s.columns())}
	row := make([]point, s.columns())
	unit := new(edwards25519.Point).Set(p)
	for r := range s.rows() {
		multiple := edwards25519.NewIdentityPoint()
		for c := range row {
			x, y, z, _ := multiple.Add(multiple, unit).ExtendedCoordinates()
			row[c] = point{x: *x, y: *y, z: *z}
		}
		normalize(t.multiples[r*len(row):], row)
		// The row's last multiple has already been doubled width-1 times.
		unit.Set(multiple)
		for range s.width*s.passes - (s.width - 1) {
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
			for range t.width {
				sum.double()
			}
		}
	}
}
