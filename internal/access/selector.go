package access

import (
	"fmt"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// Selector picks bots. It selects a bot if any of its entries does.
type Selector struct{ entries []entry }

// kind is what an entry compares.
type kind int

const (
	anyBot kind = iota
	byName
	byURL
	byPurpose
	byOperator
	impostors
)

type entry struct {
	kind     kind
	value    string
	hasQuery bool   // a URL was written with a query, which is no part of an agent's identity
	rule     string // the option and the entry, as written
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
		s.entries = append(s.entries, e)
	}
	return s, nil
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
	return v.Method != "" && s.find(&id) != nil
}

// find returns the first entry that selects id, or nil.
func (s *Selector) find(id *identity) *entry {
	for i := range s.entries {
		if e := &s.entries[i]; e.selects(id) {
			return e
		}
	}
	return nil
}

func (e *entry) selects(id *identity) bool {
	switch e.kind {
	case byName:
		return e.value == id.name
	case byURL:
		return e.value == id.agent
	case byPurpose:
		return e.value == id.purpose
	case byOperator:
		return e.value == id.operator
	case impostors:
		return id.impostor
	default:
		return true
	}
}
