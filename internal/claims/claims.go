// Package claims counts the agents that requests most often claim to be.
package claims

import (
	"sync"

	"github.com/caddy-web-bot-auth/webbotauth/internal/top"
)

// capacity bounds the memory. Any claim that makes up more than 1/capacity of the stream is kept.
const capacity = 256

// Counter is a [top.List] that is safe for concurrent use. The zero value is ready.
type Counter struct {
	mu   sync.Mutex
	list top.List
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
	c.list.Resize(capacity)
	c.list.Add(agent)
}

// All returns the claims, the most frequent first.
func (c *Counter) All() []Claim {
	c.mu.Lock()
	items := c.list.All()
	c.mu.Unlock()
	all := make([]Claim, len(items))
	for i, item := range items {
		all[i] = Claim{item.Value, item.Count}
	}
	return all
}
