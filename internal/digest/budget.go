package digest

import (
	"net/netip"
	"sync"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/quota"
)

const (
	// MaxBuffered is the memory for all bodies together.
	MaxBuffered = 256 << 20
	// MaxShare is the part that one client may take in one agent's name. The agent as a whole may
	// take one more body of the largest size, so that one client cannot shut its others out.
	MaxShare = MaxBuffered / 4
	// maxUnnamed is the part for registry and discovered agents together. The rest is kept for named bots.
	maxUnnamed = MaxBuffered / 2
)

// Holder says whose part of a [Budget] a body takes.
type Holder struct {
	Class quota.Class
	// Agent is a bot's name, a registry agent's identifier, or empty for all discovered agents.
	Agent string
	// Client is the sender's address. All clients whose address is invalid count as one.
	Client netip.Addr
}

// Budget counts the memory that bodies hold. The zero value is ready.
type Budget struct{ quota quota.Quota[group] }

// A group is the bodies that one limit applies to.
type group struct {
	level level
	Holder
}

type level int

const (
	allBodies level = iota
	unnamedAgents
	oneAgent
	oneClient
)

// Held returns the bytes in use.
func (b *Budget) Held() int { return b.quota.Held(group{level: allBodies}) }

// reserve returns an empty reservation for a body of at most maxBody bytes.
func (b *Budget) reserve(holder Holder, maxBody int64) *reservation {
	agent := Holder{Class: holder.Class, Agent: holder.Agent}
	holder.Client = address.Network(holder.Client)
	// Finding the end of a body can take a chunk more than its size.
	oneBody := int(min(maxBody+chunkSize, MaxShare))
	limits := []quota.Limit[group]{
		{Key: group{oneClient, holder}, Max: MaxShare, Err: ErrBusy},
		{Key: group{oneAgent, agent}, Max: MaxShare + oneBody, Err: ErrBusy},
		{Key: group{level: allBodies}, Max: MaxBuffered, Err: ErrBusy},
	}
	if holder.Class != quota.Named {
		limits = append(limits, quota.Limit[group]{Key: group{level: unnamedAgents}, Max: maxUnnamed, Err: ErrBusy})
	}
	return &reservation{quota: &b.quota, limits: limits}
}

// A reservation is the memory that one body holds.
type reservation struct {
	quota  *quota.Quota[group]
	limits []quota.Limit[group]

	mu    sync.Mutex
	held  int
	ended bool
}

func (r *reservation) grow(n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended || r.quota.Take(n, r.limits...) != nil {
		return false
	}
	r.held += n
	return true
}

func (r *reservation) shrink(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.release(min(n, r.held))
}

// end gives back all that is held, for good.
func (r *reservation) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.release(r.held)
	r.ended = true
}

func (r *reservation) release(n int) {
	if n == 0 {
		return
	}
	r.held -= n
	for _, limit := range r.limits {
		r.quota.Release(n, limit.Key)
	}
}
