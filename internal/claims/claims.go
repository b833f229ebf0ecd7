// Package claims finds the most frequent strings in a stream that anyone can write to.
package claims

import (
	"cmp"
	"slices"
	"sync"
)

// capacity bounds the memory. Any claim that makes up more than 1/capacity of the stream is kept.
const capacity = 256

// Counter is the Misra-Gries summary. The zero value is ready.
type Counter struct {
	mu     sync.Mutex
	counts map[string]uint64
}

// Claim is an agent that requests named. Count is a lower bound.
type Claim struct {
	Agent string `json:"claimed_agent"`
	Count uint64 `json:"at_least"`
}

// Add counts one claim, in amortised constant time.
func (c *Counter) Add(agent string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[string]uint64{}
	}
	if _, known := c.counts[agent]; known || len(c.counts) < capacity {
		c.counts[agent]++
		return
	}
	for other := range c.counts {
		if c.counts[other]--; c.counts[other] == 0 {
			delete(c.counts, other)
		}
	}
}

// All returns the claims, the most frequent first.
func (c *Counter) All() []Claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make([]Claim, 0, len(c.counts))
	for agent, count := range c.counts {
		all = append(all, Claim{agent, count})
	}
	slices.SortFunc(all, func(a, b Claim) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Agent, b.Agent)) })
	return all
}
