package fetch

import (
	"sync"

	"github.com/caddy-web-bot-auth/webbotauth/internal/stall"
)

// Cache carries documents from one config to the next, for as long as a [Fetcher] that opened them
// is not closed. It holds no logger, storage or context. The zero value is ready to use.
type Cache struct {
	once sync.Once
	// The calls to storage are counted here, so that reloads do not add to those that hang.
	loads, stores *stall.Guard

	mu    sync.Mutex
	items map[identity]*item
}

// identity names a document by its kind and source, or a pool by its kind and address policy.
type identity struct {
	kind any // a *Kind or a *PoolKind, of any type
	name string
}

type item struct {
	content any
	holders int
}

func (c *Cache) init() {
	c.loads, c.stores = stall.NewGuard(maxLoads), stall.NewGuard(maxStores)
	c.items = map[identity]*item{}
}

// hold returns the content with this identity, and keeps it until a matching release.
func hold[C any](c *Cache, id identity, create func() C) C {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.items[id] == nil {
		c.items[id] = &item{content: create()}
	}
	c.items[id].holders++
	return c.items[id].content.(C)
}

func (c *Cache) release(id identity) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.items[id].holders--; c.items[id].holders == 0 {
		delete(c.items, id)
	}
}
