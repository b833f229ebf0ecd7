package fetch

import (
	"sync"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// slots limits the fetches that run at once, so that servers which hang leave room for the others.
//
// An origin gets a slot only while it holds fewer than remain free. The first to hang can thus take
// half of them, the second a quarter, and so on. All the ports of one host together get seven eighths.
type slots struct {
	limit int

	mu    sync.Mutex
	taken int
	held  map[string]int // by origin and by host
}

func newSlots(limit int) *slots { return &slots{limit: limit, held: map[string]int{}} }

func (s *slots) take(url agents.URL, background bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	free := s.limit - s.taken
	if background {
		free -= s.limit / 4 // these are kept for requests
	}
	if s.held[url.Origin()] >= free || s.held[url.Host] >= 7*free {
		return false
	}
	s.count(url, +1)
	return true
}

func (s *slots) release(url agents.URL) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(url, -1)
}

func (s *slots) count(url agents.URL, change int) {
	s.taken += change
	for _, key := range []string{url.Origin(), url.Host} {
		if s.held[key] += change; s.held[key] == 0 {
			delete(s.held, key)
		}
	}
}
