package signature

import (
	"sync"
	"sync/atomic"

	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

// Pinned are the keys that prove a bot by themselves, whatever agent a request names. Finding one
// takes the same steps for any number of them.
type Pinned struct {
	version func() uint64
	bots    []pinnedBot

	indexing sync.Mutex
	index    atomic.Pointer[pinnedIndex]
}

type pinnedBot struct {
	signer *Signer
	keys   func() []*keys.Key
}

// pinnedIndex has each key under its thumbprint and under its kid, in the order of the config.
type pinnedIndex struct {
	version uint64
	keys    map[string][]pinnedKey
}

type pinnedKey struct {
	signer *Signer
	key    *keys.Key
}

// NewPinned returns an empty list. The result of version must change whenever any bot's keys have.
func NewPinned(version func() uint64) *Pinned { return &Pinned{version: version} }

// Add pins the keys that current returns, which may change with their file. It must not be called
// once the list is in use.
func (p *Pinned) Add(signer *Signer, current func() []*keys.Key) {
	p.bots = append(p.bots, pinnedBot{signer, current})
}

// withID returns the keys whose thumbprint or kid is id.
func (p *Pinned) withID(id string) []pinnedKey {
	if len(p.bots) == 0 {
		return nil
	}
	if index := p.index.Load(); index != nil && index.version == p.version() {
		return index.keys[id]
	}
	return p.reindex().keys[id]
}

func (p *Pinned) reindex() *pinnedIndex {
	p.indexing.Lock()
	defer p.indexing.Unlock()
	version := p.version() // It is read before the keys, so that a change meanwhile outdates this index.
	if index := p.index.Load(); index != nil && index.version == version {
		return index
	}
	index := &pinnedIndex{version, map[string][]pinnedKey{}}
	for _, bot := range p.bots {
		for _, key := range bot.keys() {
			index.keys[key.Thumbprint] = append(index.keys[key.Thumbprint], pinnedKey{bot.signer, key})
			if key.ID != "" && key.ID != key.Thumbprint {
				index.keys[key.ID] = append(index.keys[key.ID], pinnedKey{bot.signer, key})
			}
		}
	}
	p.index.Store(index)
	return index
}
