package access

import (
	"fmt"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// Selector picks bots. It selects a bot if any of its entries does.
// That takes the same steps for any number of entries.
type Selector struct {
	entries []entry
	// first gives the place of the first entry that has a kind and a value.
	first [kinds]map[string]int
}

// kind is what an entry compares.
type kind int

const (
	anyBot kind = iota
	byName
	byURL
	byPurpose
	byOperator
	impostors
	kinds
)

// impostorValue is the value of the entry that selects impostors.
const impostorValue = "impostors"

type entry struct {
	kind     kind
	value    string
	hasQuery bool   // a URL was written with a query, which is no part of an agent's identity
	rule     string // the option and the entry, as written
	line     int    // its line's place among the limits
}

// ParseSelector reads names, URLs, purpose=<word>, operator=<name> and "*". Without entries, the
// selector picks any bot.
func ParseSelector(entries []string) (*Selector, error) {
	if len(entries) == 0 {
		entries = []string{"*"}
	}
	s := &Selector{}
	for _, text := range entries {
		e, err := parseEntry(text)
		if err != nil {
			return nil, err
		}
		s.add(e)
	}
	return s, nil
}

func (s *Selector) add(e entry) {
	if s.first[e.kind] == nil {
		s.first[e.kind] = map[string]int{}
	}
	if _, repeated := s.first[e.kind][e.value]; !repeated {
		s.first[e.kind][e.value] = len(s.entries)
	}
	s.entries = append(s.entries, e)
}

func parseEntry(text string) (entry, error) {
	if text == "*" {
		return entry{kind: anyBot}, nil
	}
	if agents.IsURL(text) {
		url, err := agents.Parse(text)
		if err != nil {
			return entry{}, fmt.Errorf("%s: %w", text, err)
		}
		return entry{kind: byURL, value: url.ID, hasQuery: url.String() != url.ID}, nil
	}
	switch label, value, found := strings.Cut(text, "="); {
	case !found && text != "":
		return entry{kind: byName, value: text}, nil
	case label == "purpose" && value != "":
		return entry{kind: byPurpose, value: value}, nil
	case label == "operator" && value != "":
		return entry{kind: byOperator, value: value}, nil
	}
	return entry{}, fmt.Errorf("%q is not a bot's name, a URL, purpose=<word>, operator=<name> or *", text)
}

// Names returns the entries that are bots' names.
func (s *Selector) Names() []string {
	var names []string
	for _, e := range s.entries {
		if e.kind == byName {
			names = append(names, e.value)
		}
	}
	return names
}

// Selects reports whether a request is verified as a bot that s picks. A URL picks only the
// requests that were signed with that key set.
func (s *Selector) Selects(v *verifier.Verdict) bool {
	id := verifiedIdentity(v)
	return v.Verified() && s.find(&id) != nil
}

// find returns the first entry that selects id, or nil.
func (s *Selector) find(id *identity) *entry {
	place := len(s.entries)
	for k := range kinds {
		if s.first[k] == nil {
			continue
		}
		if i, ok := s.first[k][id.value(k)]; ok {
			place = min(place, i)
		}
	}
	if place == len(s.entries) {
		return nil
	}
	return &s.entries[place]
}

// value returns the value with which an entry of this kind selects id. Only "*" has an empty one.
func (id *identity) value(k kind) string {
	switch {
	case k == byName:
		return id.name
	case k == byURL:
		return id.agent
	case k == byPurpose:
		return id.purpose
	case k == byOperator:
		return id.operator
	case k == impostors && id.impostor:
		return impostorValue
	}
	return ""
}
