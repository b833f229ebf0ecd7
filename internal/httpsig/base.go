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
		value, err := m.value(c, &cache)
		if err == nil && !printable(value) {
			err = errors.New("the value is not printable ASCII")
		}
		if err != nil {
			return nil, fmt.Errorf("component %s: %w", *c, err)
		}
		if c.Plain() {
			base = append(append(append(base, '"'), c.Name...), '"')
		} else {
			base = append(base, c.String()...)
		}
		base = append(append(append(base, ": "...), value...), '\n')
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

// printable keeps a value from adding lines to the base.
func printable(value string) bool {
	for i := range len(value) {
		if b := value[i]; (b < ' ' && b != '\t') || b > '~' {
			return false
		}
	}
	return true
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

func (m *Message) value(c *Component, cache *parsed) (string, error) {
	if c.Req {
		if m = m.Request; m == nil {
			return "", errors.New("req is only for responses")
		}
	}
	if c.derived() {
		return m.derive(c, cache)
	}
	lines := m.lines(c)
	switch {
	case len(lines) == 0:
		return "", ErrAbsent
	case c.Member != "":
		return cache.member(c, lines)
	case c.SF:
		return strictField(lines)
	case c.BS:
		return binaryField(lines)
	case len(lines) == 1:
		return trim(lines[0]), nil
	}
	trimmed := make([]string, len(lines))
	for i, line := range lines {
		trimmed[i] = trim(line)
	}
	return strings.Join(trimmed, ", "), nil
}

func trim(line string) string { return strings.Trim(line, " \t") }

// derive follows section 2.2.
func (m *Message) derive(c *Component, cache *parsed) (string, error) {
	if isResponse := m.Status != 0; isResponse != (c.Name == "@status") {
		return "", errors.New("not defined for this kind of message")
	}
	// An opaque target such as "x:.evil.example/" would run on from the authority in @target-uri, and
	// make a signature for another host fit this one.
	if rest := m.pathAndQuery(); rest != "" && rest[0] != '/' && rest[0] != '?' {
		return "", errors.New("the request target is neither a path nor a URL with a host")
	}
	switch c.Name {
	case "@method":
		return m.Method, nil
	case "@target-uri":
		return m.Scheme + "://" + m.Authority() + m.pathAndQuery(), nil
	case "@authority":
		return m.Authority(), nil
	case "@scheme":
		return m.Scheme, nil
	case "@request-target":
		return m.Target, nil
	case "@path":
		return m.Path(), nil
	case "@query":
		return "?" + m.Query(), nil
	case "@query-param":
		return cache.queryParam(m, c.Member)
	}
	return strconv.Itoa(m.Status), nil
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
	field := fieldOf{c.Name, c.Req}
	dictionary := p.dictionaries[field]
	if dictionary == nil {
		var err error
		if dictionary, err = httpsfv.UnmarshalDictionary(lines); err != nil {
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
	if list, err := httpsfv.UnmarshalList(lines); err == nil {
		return httpsfv.Marshal(list)
	}
	dictionary, err := httpsfv.UnmarshalDictionary(lines)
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
