package httpsig

import (
	"errors"
	"strings"

	"github.com/dunglas/httpsfv"
)

// These errors say how a structured field was found to be broken before httpsfv read it.
var (
	errNotASCII     = errors.New("it has a character that is not printable ASCII")
	errOpenString   = errors.New("a string has no closing quote")
	errOpenSequence = errors.New("a byte sequence has no closing colon")
	errParentheses  = errors.New("its parentheses do not match")
	errCutShort     = errors.New("it is cut short")
)

// ParseDictionary parses the lines of a structured field as a dictionary. Unlike httpsfv, it takes
// byte sequences without their "=" padding, as RFC 9651 asks in section 4.2.7.
func ParseDictionary(lines []string) (*httpsfv.Dictionary, error) {
	field, err := prepare(strings.Join(lines, ", "))
	if err != nil {
		return nil, err
	}
	return httpsfv.UnmarshalDictionary([]string{field})
}

// parseList is [ParseDictionary] for a list.
func parseList(lines []string) (httpsfv.List, error) {
	field, err := prepare(strings.Join(lines, ", "))
	if err != nil {
		return nil, err
	}
	return httpsfv.UnmarshalList([]string{field})
}

// prepare pads the byte sequences of a field. To find them it has to follow the field's delimiters,
// so it also refuses a field in which those are broken, at far less cost than parsing it.
func prepare(field string) (string, error) {
	if !printable(field) {
		return "", errNotASCII
	}
	var padded []byte // field[:copied], with the padding that it lacks
	copied, depth := 0, 0
	for i := 0; i < len(field); i++ {
		switch field[i] {
		case '(':
			depth++
		case ')':
			depth--
		case '"':
			if i = closingQuote(field, i); i < 0 {
				return "", errOpenString
			}
		case ':':
			if i > 0 && strings.IndexByte("=(, \t", field[i-1]) < 0 {
				continue // No value starts here, so this colon is part of a token.
			}
			length := strings.IndexByte(field[i+1:], ':')
			if length < 0 {
				return "", errOpenSequence
			}
			i += 1 + length
			if length%4 != 0 {
				padded = append(append(padded, field[copied:i]...), "===="[length%4:]...)
				copied = i
			}
		}
	}
	switch {
	case depth != 0:
		return "", errParentheses
	case strings.HasSuffix(field, "="), strings.HasSuffix(field, ";"):
		return "", errCutShort
	case padded != nil:
		return string(padded) + field[copied:], nil
	}
	return field, nil
}

// closingQuote returns the index of the quote that ends the string that opens at start, or -1.
func closingQuote(field string, start int) int {
	isDisplayString := strings.HasSuffix(field[:start], "%") // These have no backslash escapes.
	for i := start + 1; i < len(field); i++ {
		switch {
		case field[i] == '"':
			return i
		case field[i] == '\\' && !isDisplayString:
			i++
		}
	}
	return -1
}

// printable reports whether text has only tabs and printable ASCII, and so cannot add a line to a base.
func printable[T string | []byte](text T) bool {
	for i := range len(text) {
		if b := text[i]; (b < ' ' || b > '~') && b != '\t' {
			return false
		}
	}
	return true
}

// dictionaryError says which field did not parse. Its text is made only if somebody reads it.
type dictionaryError struct {
	field string
	err   error
}

func (e *dictionaryError) Error() string {
	return "field " + e.field + " is not a dictionary: " + e.err.Error()
}
