package httpsig

import (
	"slices"
	"strings"
)

// scanner reads the part of RFC 9651 that real signers use, in the one spelling that section 4.1
// serialises, without allocating. What it has read can therefore go into a base as it stands.
//
// A method that reports false has found something else. That does not mean that the field is
// malformed: the caller must drop the scanner and give the whole field to httpsfv.
type scanner struct {
	text string
	pos  int
}

func (s *scanner) done() bool { return s.pos == len(s.text) }

// skip moves past the next byte if that is b.
func (s *scanner) skip(b byte) bool {
	if s.pos < len(s.text) && s.text[s.pos] == b {
		s.pos++
		return true
	}
	return false
}

// through reads up to and including the next b.
func (s *scanner) through(b byte) (string, bool) {
	text := s.text[s.pos:]
	length := strings.IndexByte(text, b) + 1
	s.pos += length
	return text[:length], length > 0
}

// byteSet has a one for each member. It is a table, because a look-up is faster than several comparisons.
type byteSet [256]uint8

func newByteSet(members string) (set byteSet) {
	for _, b := range []byte(members) {
		set[b] = 1
	}
	return set
}

const lowerCase, digits = "abcdefghijklmnopqrstuvwxyz", "0123456789"

var (
	digitBytes  = newByteSet(digits)
	base64Bytes = newByteSet(lowerCase + strings.ToUpper(lowerCase) + digits + "+/")
	keyBytes    = newByteSet(lowerCase + digits + "_-.*")
	stringBytes = newByteSet(lowerCase + strings.ToUpper(lowerCase) + digits + " !#$%&'()*+,-./:;<=>?@[]^_`{|}~")
)

// span reads for as long as the bytes are in set.
func (s *scanner) span(set *byteSet) string {
	text := s.text[s.pos:]
	rest := text
	// Nonces and signatures are long, so it pays to test eight bytes at a time.
	for len(rest) >= 8 && set[rest[0]]&set[rest[1]]&set[rest[2]]&set[rest[3]]&set[rest[4]]&set[rest[5]]&set[rest[6]]&set[rest[7]] != 0 {
		rest = rest[8:]
	}
	for rest != "" && set[rest[0]] != 0 {
		rest = rest[1:]
	}
	s.pos += len(text) - len(rest)
	return text[:len(text)-len(rest)]
}

// key reads a key that starts with a letter. Such a key is also a token.
func (s *scanner) key() (string, bool) {
	key := s.span(&keyBytes)
	return key, key != "" && 'a' <= key[0] && key[0] <= 'z'
}

// memberKey reads up to the value of a dictionary's next member.
func (s *scanner) memberKey() (string, bool) {
	if s.pos > 0 && (!s.skip(',') || !s.skip(' ')) {
		return "", false
	}
	key, ok := s.key()
	return key, ok && s.skip('=')
}

// integer reads a positive integer without leading zeros.
func (s *scanner) integer() (n int64, ok bool) {
	const maxDigits = 15
	text := s.span(&digitBytes)
	if text == "" || text[0] == '0' || len(text) > maxDigits {
		return 0, false
	}
	for i := range len(text) {
		n = 10*n + int64(text[i]-'0')
	}
	return n, true
}

// string reads a string without escapes.
func (s *scanner) string() (string, bool) {
	if !s.skip('"') {
		return "", false
	}
	text := s.span(&stringBytes)
	return text, s.skip('"')
}

// bareItem moves past a string, an integer or a lower-case token.
func (s *scanner) bareItem() (ok bool) {
	switch {
	case s.done():
	case s.text[s.pos] == '"':
		_, ok = s.string()
	case digitBytes[s.text[s.pos]] != 0:
		_, ok = s.integer()
	default:
		_, ok = s.key()
	}
	return ok
}

// byteSequence reads a byte sequence, with all of its padding or none, and returns its base64 without that.
func (s *scanner) byteSequence() (string, bool) {
	if !s.skip(':') {
		return "", false
	}
	text := s.span(&base64Bytes)
	padding := 0
	for s.skip('=') {
		padding++
	}
	return text, len(text)%4 != 1 && (padding == 0 || padding == -len(text)&3) && s.skip(':')
}

// params reads up to eight parameters with different names, and stores those of section 2.3 of RFC 9421 in p.
func (s *scanner) params(p *Params) bool {
	seen := make([]string, 0, 8)
	for s.skip(';') {
		name, ok := s.key()
		if !ok || len(seen) == cap(seen) || slices.Contains(seen, name) || !s.paramValue(name, p) {
			return false
		}
		seen = append(seen, name)
	}
	return true
}

func (s *scanner) paramValue(name string, p *Params) (ok bool) {
	hasValue := s.skip('=')
	switch name {
	case "created":
		p.Created, ok = s.integer()
	case "expires":
		p.Expires, ok = s.integer()
	case "keyid":
		p.KeyID, ok = s.string()
	case "nonce":
		p.Nonce, ok = s.string()
	case "tag":
		p.Tag, ok = s.string()
	case "alg":
		var alg string
		alg, ok = s.string()
		p.Alg = Algorithm(alg)
	default:
		return !hasValue || s.bareItem()
	}
	return hasValue && ok
}

// scanMember returns the serialised value of a dictionary's member, if the scanner can read the
// whole field and finds the member in it.
func scanMember(field, key string) (value string, ok bool) {
	for s := (scanner{text: field}); !s.done(); {
		name, ok := s.memberKey()
		start := s.pos
		if !ok || !s.bareItem() || !s.params(new(Params)) {
			return "", false
		}
		if name == key {
			value = field[start:s.pos]
		}
	}
	return value, value != ""
}
