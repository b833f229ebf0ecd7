package accesslog

import (
	"errors"
	"io"
	"strconv"

	"github.com/go-faster/jx"
)

// decoder reads and checks a line in one pass. Each method reads one value. A value of another type
// than expected reads as empty, since Caddy's log filters can replace any field.
type decoder struct {
	json   jx.Decoder
	failed bool // the line is not JSON
}

func (d *decoder) reset(line []byte) {
	d.json.ResetBytes(line)
	d.failed = false
}

func (d *decoder) check(err error) { d.failed = d.failed || err != nil }

func (d *decoder) skip() { d.check(d.json.Skip()) }

// expect skips the next value unless it has the type.
func (d *decoder) expect(kind jx.Type) bool {
	if d.json.Next() == kind {
		return true
	}
	d.skip()
	return false
}

// valid reports whether the line was JSON, and has been read to its end.
func (d *decoder) valid() bool {
	return !d.failed && d.json.Next() == jx.Invalid && errors.Is(d.json.Skip(), io.EOF)
}

// keys yields the keys of an object. The loop must read each value, and must not break.
func (d *decoder) keys(yield func([]byte) bool) {
	if !d.expect(jx.Object) {
		return
	}
	members, err := d.json.ObjIter()
	d.check(err)
	for !d.failed && members.Next() {
		yield(members.Key())
	}
	d.check(members.Err())
}

// texts yields the strings of an array, or one that stands alone. The loop must not break.
func (d *decoder) texts(yield func(string) bool) {
	if d.json.Next() != jx.Array {
		yield(d.text())
		return
	}
	elements, err := d.json.ArrIter()
	d.check(err)
	for !d.failed && elements.Next() {
		yield(d.text())
	}
	d.check(elements.Err())
}

// firstText returns the first of texts that is not empty.
func (d *decoder) firstText() (first string) {
	for text := range d.texts {
		if first == "" {
			first = text
		}
	}
	return first
}

func (d *decoder) text() string {
	if !d.expect(jx.String) {
		return ""
	}
	text, err := d.json.Str()
	d.check(err)
	return text
}

func (d *decoder) boolean() bool {
	if !d.expect(jx.Bool) {
		return false
	}
	value, err := d.json.Bool()
	d.check(err)
	return value
}

// number returns 0 for a value that is negative or above the limit.
func (d *decoder) number(limit float64) float64 {
	if !d.expect(jx.Number) {
		return 0
	}
	digits, err := d.json.Raw()
	d.check(err)
	n, err := strconv.ParseFloat(string(digits), 64)
	if err != nil || n < 0 || n > limit {
		return 0
	}
	return n
}
