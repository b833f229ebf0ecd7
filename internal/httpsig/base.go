package httpsig

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/dunglas/httpsfv"
)

// AppendBase appends the signature base (section 2.5) of m to base.
func (s *Signature) AppendBase(base []byte, m *Message) ([]byte, error) {
	base, err := s.AppendComponents(base, m)
	if err != nil {
		return nil, err
	}
	return s.AppendParams(base)
}

// AppendComponents appends all lines of the base but the last: the part that depends on m.
func (s *Signature) AppendComponents(base []byte, m *Message) ([]byte, error) {
	var cache parsed
	for i := range s.Components {
		c := &s.Components[i]
		base = append(append(base, c.identifier...), ": "...)
		start := len(base)
		var err error
		if base, err = m.appendValue(base, c, &cache); err != nil {
			return nil, &ComponentError{c.identifier, err}
		}
		if !printable(base[start:]) {
			return nil, &ComponentError{c.identifier, errors.New("the value is not printable ASCII")}
		}
		base = append(base, '\n')
	}
	return base, nil
}

// AppendParams appends the last line of the base, which depends on the signature alone.
func (s *Signature) AppendParams(base []byte) (_ []byte, err error) {
	params := s.serialised
	if params == "" {
		params, err = httpsfv.Marshal(s.input)
	}
	return append(append(base, `"@signature-params": `...), params...), err
}

// parsed holds what several components of one base may need, so that each is parsed once.
type parsed struct {
	query        map[string][]string
	dictionaries map[fieldOf]*httpsfv.Dictionary
}

type fieldOf struct {
	name    string
	request bool
}

func (m *Message) appendValue(base []byte, c *Component, cache *parsed) ([]byte, error) {
	if c.Req {
		if m = m.Request; m == nil {
			return nil, errors.New("req is only for responses")
		}
	}
	if c.derived() {
		return m.appendDerived(base, c, cache)
	}
	lines := m.lines(c)
	var value string
	var err error
	switch {
	case len(lines) == 0:
		err = ErrAbsent
	case c.Member != "":
		value, err = cache.member(c, lines)
	case c.SF:
		value, err = strictField(lines)
	case c.BS:
		value, err = binaryField(lines)
	default:
		return appendField(base, lines), nil
	}
	return append(base, value...), err
}

// appendField follows section 2.1.
func appendField(base []byte, lines []string) []byte {
	for i, line := range lines {
		if i > 0 {
			base = append(base, ", "...)
		}
		base = append(base, trim(line)...)
	}
	return base
}

func trim(line string) string { return strings.Trim(line, " \t") }

// appendDerived follows section 2.2.
func (m *Message) appendDerived(base []byte, c *Component, cache *parsed) ([]byte, error) {
	if isResponse := m.Status != 0; isResponse != (c.Name == "@status") {
		return nil, errors.New("not defined for this kind of message")
	}
	// An opaque target such as "x:.evil.example/" would run on from the authority in @target-uri, and
	// make a signature for another host fit this one.
	pathAndQuery := m.pathAndQuery()
	if pathAndQuery != "" && pathAndQuery[0] != '/' && pathAndQuery[0] != '?' {
		return nil, errors.New("the request target is neither a path nor a URL with a host")
	}
	switch c.Name {
	case "@method":
		return append(base, m.Method...), nil
	case "@target-uri":
		base = append(append(base, m.Scheme...), "://"...)
		return append(append(base, m.Authority()...), pathAndQuery...), nil
	case "@authority":
		return append(base, m.Authority()...), nil
	case "@scheme":
		return append(base, m.Scheme...), nil
	case "@request-target":
		return append(base, m.Target...), nil
	case "@path":
		return append(base, m.Path()...), nil
	case "@query":
		return append(append(base, '?'), m.Query()...), nil
	case "@query-param":
		value, err := cache.queryParam(m, c.Member)
		return append(base, value...), err
	}
	return strconv.AppendInt(base, int64(m.Status), 10), nil
}

// queryParam follows section 2.2.8.
func (p *parsed) queryParam(m *Message, name string) (string, error) {
	if p.query == nil {
		p.query = parseQuery(m.Query())
	}
	switch values := p.query[name]; len(values) {
	case 0:
		return "", ErrAbsent
	case 1:
		return recode(values[0]), nil
	}
	return "", errors.New("the query has this parameter more than once")
}

// member follows section 2.1.2.
func (p *parsed) member(c *Component, lines []string) (string, error) {
	// The scanner reads the whole field for each member, so a long field is parsed once instead.
	const maxScanned = 512
	if len(lines) == 1 && len(lines[0]) <= maxScanned {
		if value, ok := scanMember(lines[0], c.Member); ok {
			return value, nil
		}
	}
	field := fieldOf{c.Name, c.Req}
	dictionary := p.dictionaries[field]
	if dictionary == nil {
		var err error
		if dictionary, err = ParseDictionary(lines); err != nil {
			return "", fmt.Errorf("the field is not a dictionary: %w", err)
		}
		if p.dictionaries == nil {
			p.dictionaries = map[fieldOf]*httpsfv.Dictionary{}
		}
		p.dictionaries[field] = dictionary
	}
	member, ok := dictionary.Get(c.Member)
	if !ok {
		return "", ErrAbsent
	}
	return httpsfv.Marshal(member)
}

// strictField follows section 2.1.1, taking the field's type from its syntax. An item serialises
// like a list of one. A list is tried first because a dictionary would drop repeated members.
func strictField(lines []string) (string, error) {
	if list, err := parseList(lines); err == nil {
		return httpsfv.Marshal(list)
	}
	dictionary, err := ParseDictionary(lines)
	if err != nil {
		return "", fmt.Errorf("the field is not a structured field: %w", err)
	}
	return httpsfv.Marshal(dictionary)
}

// binaryField follows section 2.1.3.
func binaryField(lines []string) (string, error) {
	list := make(httpsfv.List, len(lines))
	for i, line := range lines {
		list[i] = httpsfv.NewItem([]byte(trim(line)))
	}
	return httpsfv.Marshal(list)
}
