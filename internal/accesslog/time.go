package accesslog

import (
	"math"
	"time"

	"github.com/go-faster/jx"
)

// A time outside these years comes from a clock that was not set, or from a damaged line.
var (
	earliest = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	latest   = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
)

// layouts cover the values of Caddy's time_format that give a string. Each also reads fractions of a second.
var layouts = []string{
	time.RFC3339,                 // rfc3339 and rfc3339_nano
	"2006-01-02T15:04:05Z0700",   // iso8601
	"2006/01/02 15:04:05",        // wall, wall_milli and wall_nano, which are in UTC unless time_local is set
	"02/Jan/2006:15:04:05 -0700", // common_log
}

// time returns the zero time for a value that it cannot read or believe.
func (d *decoder) time() time.Time {
	if d.json.Next() == jx.String {
		written := d.text()
		for _, layout := range layouts {
			if t, err := time.Parse(layout, written); err == nil && !t.Before(earliest) && t.Before(latest) {
				return t.UTC()
			}
		}
		return time.Time{}
	}
	n := d.number(math.MaxFloat64)
	// The unit of unix_seconds_float, unix_milli_float or unix_nano shows in the size of the number.
	for _, perSecond := range [...]float64{1, 1e3, 1e9} {
		if seconds := n / perSecond; seconds >= float64(earliest.Unix()) && seconds < float64(latest.Unix()) {
			return time.UnixMicro(int64(math.Round(seconds * 1e6))).UTC()
		}
	}
	return time.Time{}
}
