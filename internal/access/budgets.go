package access

import (
	"hash/maphash"
	"sync"
	"time"
)

// A table holds 65,536 budgets in 1.6 MiB.
const tableSets, tableWays = 8192, 8

// Budgets holds what bots and clients have spent, for all the sites of a process. It outlives
// configs, has no goroutine, and needs no closing.
//
// A bot with a name has a budget of its own for each site, which nothing displaces. There is no end
// to clients or to agents without a name, so each of those two kinds has a table of a fixed size.
type Budgets struct {
	start           time.Time
	seed            maphash.Seed
	sites           sync.Map // from a site's key to its *siteBudgets
	clients, agents func() *table
}

// NewBudgets returns budgets from which nothing has been spent.
func NewBudgets() *Budgets {
	newTable := func() *table { return new(table) }
	return &Budgets{start: time.Now(), seed: maphash.MakeSeed(), clients: sync.OnceValue(newTable), agents: sync.OnceValue(newTable)}
}

func (b *Budgets) site(key string) *siteBudgets {
	s, _ := b.sites.LoadOrStore(key, &siteBudgets{all: b, hash: maphash.String(b.seed, key)})
	return s.(*siteBudgets)
}

// siteBudgets is one site's part of the budgets. Its methods each take one request from a budget, and
// return 0 or else how long it will be until there is one to take.
type siteBudgets struct {
	all   *Budgets
	hash  uint64
	named sync.Map // from a bot's name to its *namedBudget
}

type namedBudget struct {
	mu sync.Mutex
	budget
}

// holder is a client or a nameless agent, under one of a site's limits.
type holder struct {
	limit, name string
	network     [16]byte
}

func (s *siteBudgets) spendNamed(name string, r rate) time.Duration {
	found, ok := s.named.Load(name)
	if !ok {
		found, _ = s.named.LoadOrStore(name, &namedBudget{})
	}
	b := found.(*namedBudget)
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.spend(time.Since(s.all.start), r)
}

func (s *siteBudgets) spendClient(h holder, r rate) time.Duration {
	return s.spendIn(s.all.clients(), h, r)
}

func (s *siteBudgets) spendAgent(h holder, r rate) time.Duration {
	return s.spendIn(s.all.agents(), h, r)
}

func (s *siteBudgets) spendIn(t *table, h holder, r rate) time.Duration {
	// The seed is secret, so nobody can choose a key that collides with another's.
	key := s.hash ^ maphash.Comparable(s.all.seed, h)
	set := &t[key%tableSets]
	set.mu.Lock()
	defer set.mu.Unlock()
	return set.find(key).spend(time.Since(s.all.start), r)
}

// table is a set-associative cache of budgets. It has no pointers for the garbage collector to follow.
type table [tableSets]budgetSet

type budgetSet struct {
	mu      sync.Mutex
	keys    [tableWays]uint64
	budgets [tableWays]budget
}

// find returns the budget of key. A new key takes the place of the budget that will be whole
// soonest, so a flood of clients is never refused for lack of room, and the heaviest are forgotten last.
func (s *budgetSet) find(key uint64) *budget {
	soonest := 0
	for i := range s.keys {
		if s.keys[i] == key {
			return &s.budgets[i]
		}
		if s.budgets[i].wholeAt < s.budgets[soonest].wholeAt {
			soonest = i
		}
	}
	s.keys[soonest], s.budgets[soonest] = key, budget{}
	return &s.budgets[soonest]
}

// budget is a token bucket, kept as the time at which it will be full again (the generic cell rate
// algorithm). The zero value is full.
type budget struct {
	wholeAt  time.Duration // since Budgets.start
	interval time.Duration // of the rate at which it was last spent
}

func (b *budget) spend(now time.Duration, r rate) (wait time.Duration) {
	capacity := time.Duration(r.burst) * r.interval
	debt := max(b.wholeAt-now, 0)
	if debt > 0 && b.interval != r.interval {
		// The rate has changed. The requests that were spent stay spent, and come back at the new rate.
		spent := min(float64(debt)/float64(b.interval), float64(r.burst))
		debt = time.Duration(spent * float64(r.interval))
	}
	debt = min(debt, capacity)
	if wait = max(debt+r.interval-capacity, 0); wait == 0 {
		debt += r.interval
	}
	b.wholeAt, b.interval = now+debt, r.interval
	return wait
}
