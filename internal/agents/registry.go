package agents

import (
	"errors"
	"fmt"
	"strings"
)

// The limits of one registry.
const (
	MaxRegistryBytes   = 4 << 20
	MaxRegistryEntries = 10_000
)

// Registry is a list of key-set URLs.
type Registry struct {
	// URLs has the first entry for each ID.
	URLs map[string]URL
	// Skipped counts the bad lines, and FirstSkipped describes the first of them.
	Skipped      int
	FirstSkipped error
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ParseRegistry reads one URL a line, with "#" comments. A bad line does not spoil the list, but
// text with only bad lines, such as an error page, is not a list.
func ParseRegistry(text []byte) (*Registry, error) {
	registry := &Registry{URLs: map[string]URL{}}
	number := 0
	for line := range strings.Lines(lineEnds.Replace(string(text))) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		u, err := parseEntry(line)
		if first, listed := registry.URLs[u.ID]; listed && first != u {
			err = errors.New("an earlier line has the same URL with another query")
		}
		if err != nil {
			if registry.Skipped++; registry.Skipped == 1 {
				registry.FirstSkipped = fmt.Errorf("line %d: %w", number, err)
			}
			continue
		}
		registry.URLs[u.ID] = u
		if len(registry.URLs) > MaxRegistryEntries {
			return nil, fmt.Errorf("the registry has more than the limit of %d entries", MaxRegistryEntries)
		}
	}
	if len(registry.URLs) == 0 && registry.Skipped > 0 {
		return nil, fmt.Errorf("not a list of key-set URLs: %w", registry.FirstSkipped)
	}
	return registry, nil
}

func parseEntry(line string) (URL, error) {
	if len(strings.Fields(line)) > 1 {
		return URL{}, errors.New("expected one URL and nothing else")
	}
	return Parse(line)
}
