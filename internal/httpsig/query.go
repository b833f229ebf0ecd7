package httpsig

import (
	"net/url"
	"strconv"
	"strings"
)

// parseQuery maps each recoded name to its values as sent. It follows the WHATWG form parser, as
// section 2.2.8 asks; url.ParseQuery would drop pairs that hold ";" or a stray "%".
func parseQuery(query string) map[string][]string {
	params := map[string][]string{}
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		name = recode(name)
		params[name] = append(params[name], value)
	}
	return params
}

// recode decodes a form-encoded string, and encodes it again in the one spelling that is signed.
func recode(text string) string {
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		b := text[i]
		if b == '+' {
			b = ' '
		} else if b == '%' && i+2 < len(text) {
			if n, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				b = byte(n)
				i += 2
			}
		}
		decoded = append(decoded, b)
	}
	return formEscapes.Replace(url.QueryEscape(string(decoded)))
}

// formEscapes are the places where url.QueryEscape differs from section 2.2.8.
var formEscapes = strings.NewReplacer("+", "%20", "~", "%7E", "%2A", "*")
