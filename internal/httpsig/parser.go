package httpsig

import (
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/caddy-web-bot-auth/webbotauth/internal/memo"
)

// Parser gives what [Parse] gives, at a fraction of the cost for a signer that it has seen before.
//
// From one request to the next, a signer's Signature-Input differs only in created, expires and
// nonce. The parser remembers the result for the text around those values, and has httpsfv parse
// just the values. Anything unusual goes to [Parse] whole.
type Parser struct {
	tag   string
	limit int

	small, large *memo.Memo[shape, Signature]
}

// shape is the text before, between and after the values that vary, each piece but the last ending
// in the name of the value that follows.
type shape [len(varying) + 1]string

var varying = [...]string{";created=", ";expires=", ";nonce="}

// NewParser takes the last two arguments of [Parse].
func NewParser(tag string, limit int) *Parser {
	return &Parser{tag, limit, memo.New[shape, Signature](4096), memo.New[shape, Signature](64)}
}

// Parse takes each field as one line.
func (p *Parser) Parse(input, signature string) ([]Signature, error) {
	shapes := p.small
	if !Small(input) {
		shapes = p.large
	}
	key, values, ok := cutValues(input)
	if ok {
		if known := shapes.Get(key); known != nil {
			if s := []Signature{*known}; s[0].fill(input, signature, &key, &values) {
				return s, nil
			}
		}
	}
	signatures, err := Parse([]string{input}, []string{signature}, p.tag, p.limit)
	if ok && len(signatures) == 1 && parts(input) <= 2*MaxComponents && signatures[0].isShapeOf(input) {
		known := signatures[0]
		known.Value = nil
		shapes.Put(key, &known)
	}
	return signatures, err
}

// Small reports whether a Signature-Input is of the size that real signers send, and so is cheap to keep.
func Small(input string) bool { return len(input) <= 512 && parts(input) <= 24 }

// parts bounds the components and parameters, each of which costs far more memory than its text.
func parts(input string) int { return strings.Count(input, ";") + strings.Count(input, " ") }

// cutValues only finds where to cut; it does not tell whether the text is valid. Each value runs to
// the next ";".
func cutValues(input string) (key shape, values [len(varying)]string, ok bool) {
	n, start := 0, 0
	for i := 0; ; {
		next := strings.IndexByte(input[i:], ';')
		if next < 0 {
			key[n] = input[start:]
			return key, values, true
		}
		i += next
		name := ";"
		for _, candidate := range varying {
			if strings.HasPrefix(input[i:], candidate) {
				name = candidate
			}
		}
		if i += len(name); name == ";" {
			continue
		}
		if n == len(values) {
			return key, values, false
		}
		key[n] = input[start:i]
		values[n], _, _ = strings.Cut(input[i:], ";")
		i += len(values[n])
		n, start = n+1, i
	}
}

// isShapeOf reports whether every cut in input is at a parameter of this signature. That holds if
// input is this signature alone, spelled canonically, and the text of each varying parameter occurs
// just where the signature has it.
func (s *Signature) isShapeOf(input string) bool {
	if s.Err != nil {
		return false
	}
	if canonical, err := marshalMember(s.Label, s.input); err != nil || canonical != input {
		return false
	}
	for _, name := range varying {
		_, has := s.input.Params.Get(strings.Trim(name, ";="))
		if n := strings.Count(input, name); n > 1 || has != (n == 1) {
			return false
		}
	}
	// A ";" in the nonce would have put part of it in the shape.
	return !strings.Contains(s.Nonce, ";")
}

// fill turns a copy of a remembered signature into that of the given fields, if its values are plain.
func (s *Signature) fill(input, signature string, key *shape, values *[len(varying)]string) bool {
	prefix := input[:len(s.Label)+1]
	ok := true
	for i, text := range values {
		switch before := key[i]; {
		case strings.HasSuffix(before, varying[0]):
			ok = ok && parseValue(text, &s.Created)
		case strings.HasSuffix(before, varying[1]):
			ok = ok && parseValue(text, &s.Expires)
		case strings.HasSuffix(before, varying[2]):
			ok = ok && parseValue(text, &s.Nonce)
		}
	}
	s.serialised = input[len(prefix):]
	// The field is usually this one member, which is cheaper to parse as an item.
	if value, first := strings.CutPrefix(signature, prefix); !first || !strings.HasSuffix(value, ":") || !parseValue(value, &s.Value) {
		s.Err = s.readValue(httpsfv.UnmarshalDictionary([]string{signature}))
	}
	return ok
}

// parseValue takes a bare item. It refuses the spellings that would not serialise as they stand:
// with spaces around it, or for a number with a leading zero or a sign.
func parseValue[T int64 | string | []byte](text string, into *T) (ok bool) {
	item, err := httpsfv.UnmarshalItem([]string{text})
	if err != nil || len(item.Params.Names()) > 0 || strings.IndexByte(" 0-", text[0]) >= 0 || text[len(text)-1] == ' ' {
		return false
	}
	*into, ok = item.Value.(T)
	return ok
}
