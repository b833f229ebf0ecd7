package accesslog

import (
	"encoding/json"
	"iter"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// validJSON leaves long lines to encoding/json, because gjson is faster but recurses without a limit.
func validJSON(line string) bool {
	if len(line) > 16<<10 {
		return json.Valid([]byte(line))
	}
	return gjson.Valid(line)
}

// members yields the keys of a valid object with their values, which are still JSON.
func members(object string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		if strings.HasPrefix(object, "{") {
			gjson.Result{Type: gjson.JSON, Raw: object}.ForEachRaw(yield)
		}
	}
}

// text returns the content of a string, and "" for any other value.
func text(value string) string {
	switch {
	case len(value) < 2 || value[0] != '"':
		return ""
	case strings.IndexByte(value, '\\') < 0:
		return value[1 : len(value)-1]
	}
	return gjson.Parse(value).Str
}

// first returns a header's first value. Caddy's log filters can turn the array into one string.
func first(values string) string {
	return gjson.Parse(strings.TrimPrefix(values, "[")).Str
}

// number returns a whole number up to limit, and 0 for any other value.
func number(value string, limit uint64) uint64 {
	n, err := strconv.ParseUint(value, 10, 64)
	if err != nil || n > limit {
		return 0
	}
	return n
}
