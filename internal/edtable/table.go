package edtable

import (
	"encoding/binary"

	fp "github.com/cloudflare/circl/math/fp25519"
)

// A layout trades a table's size against its speed. A scalar is cut into signed
// digits of width bits, and each digit costs one addition. One row of the table
// serves as many neighbouring digits as there are passes, and each pass after
// the first costs width doublings.
type layout struct{ width, passes int }

var (
	wideLayout    = layout{width: 11, passes: 1} // 23 additions, 2,208 KiB
	compactLayout = layout{width: 5, passes: 3}  // 51 additions and 10 doublings, 26 KiB
	oneUseLayout  = layout{width: 4, passes: 64} // 64 additions and 252 doublings, 768 bytes

	baseLayout      = layout{width: 12, passes: 1} // 22 additions, 4,224 KiB
	smallBaseLayout = layout{width: 7, passes: 1}  // 37 additions, 222 KiB
)

const (
	scalarBits  = 253
	addendBytes = 3 * fp.Size
	maxDigits   = 64 // of any layout
)

func (l layout) digits() int  { return (scalarBits + l.width - 1) / l.width }
func (l layout) rows() int    { return (l.digits() + l.passes - 1) / l.passes }
func (l layout) columns() int { return 1 << ((l.width - 1) & 63) }
func (l layout) bytes() int   { return l.rows() * l.columns() * addendBytes }

// A table holds [(column+1) · 2^(row·width·passes)]P for one point P, row after
// row. It never changes once built.
type table struct {
	layout
	multiples []addend
}

func newTable(p *addend, l layout) *table {
	t := &table{l, make([]addend, l.rows()*l.columns())}
	t.multiples[0] = *p
	points := make([]point, 0, l.columns()+1)
	// The first entry of each row gives the rest of that row, and the first entry of the next.
	for first := 0; first < len(t.multiples); first += l.columns() {
		sum, row := identity(), points
		for range l.columns() {
			sum.add(&t.multiples[first], false)
			row = append(row, sum)
		}
		if first+l.columns() < len(t.multiples) {
			sum.double(l.width*l.passes - (l.width - 1)) // it is 2^(width-1) times the first already
			row = append(row, sum)
		}
		normalize(t.multiples[first+1:], row[1:])
	}
	return t
}

// normalize converts points to addends with a single inversion (Montgomery's
// trick). It uses each point's t to hold the product of every z before it.
func normalize(out []addend, points []point) {
	product := one
	for i := range points {
		points[i].t = product
		fp.Mul(&product, &product, &points[i].z)
	}
	inverse := invert(&product)
	for i := len(points) - 1; i >= 0; i-- {
		p := &points[i]
		var zInv fp.Elt
		fp.Mul(&zInv, &inverse, &p.t)
		fp.Mul(&inverse, &inverse, &p.z)
		fp.Mul(&p.x, &p.x, &zInv)
		fp.Mul(&p.y, &p.y, &zInv)
		out[i].set(&p.x, &p.y)
	}
}

// digits are those of a scalar, least significant first.
type digits [maxDigits]int16

// recode cuts k, a reduced scalar in little-endian order, into digits within
// (-columns, columns]. The top digit never carries: k is below 2²⁵² + 2¹²⁵, so
// that digit reaches columns only when the one beneath it is all but zero.
func (l layout) recode(out *digits, k *[32]byte) {
	var padded [32 + 4]byte
	copy(padded[:], k[:])
	columns, carry := l.columns(), 0
	for i, bit := 0, 0; bit < scalarBits; i, bit = i+1, bit+l.width {
		digit := int(binary.LittleEndian.Uint32(padded[bit/8:])>>(bit%8))&(2*columns-1) + carry
		carry = (digit + columns - 1) >> l.width
		out[i] = int16(digit - carry*2*columns)
	}
}

// entry returns the multiple that a digit stands for, but for its sign. For zero it returns any.
// It has no branch, since the processor could not foresee one.
func (t *table) entry(row int, digit int16) *addend {
	sign := int(digit >> 15)
	magnitude := (int(digit) ^ sign) - sign
	return &t.multiples[row*t.columns()+(magnitude-1)&(t.columns()-1)]
}

// preload reads both cache lines of each entry that k needs. Nothing here waits for a result,
// so the misses overlap, where accumulate would meet them one by one.
func (t *table) preload(k *digits) {
	var junk byte
	rows := t.rows()
	for pass := range t.passes {
		for row := range rows {
			q := t.entry(row, k[row*t.passes+pass])
			junk ^= q.yPlusX[0] ^ q.xyd[fp.Size-1]
		}
	}
	discard(junk)
}

// discard keeps the compiler from dropping the work that made its argument.
//
//go:noinline
func discard(byte) {}

// accumulate adds [k]P to sum. A table of several passes doubles sum between
// them, so for such a table sum must start as the identity.
func (t *table) accumulate(sum *point, k *digits) {
	rows := t.rows()
	for pass := t.passes - 1; pass >= 0; pass-- {
		for row := range rows {
			if digit := k[row*t.passes+pass]; digit != 0 {
				sum.add(t.entry(row, digit), digit < 0)
			}
		}
		if pass > 0 {
			sum.double(t.width)
		}
	}
}
