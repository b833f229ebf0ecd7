package digest

import "sync"

// MaxBuffered is the memory for all bodies together, and MaxShare the part that one agent may take.
const (
	MaxBuffered = 256 << 20
	MaxShare    = MaxBuffered / 4
)

// Budget counts the memory that bodies hold. The zero value is ready.
type Budget struct {
	mu    sync.Mutex
	total int
	held  map[string]int
}

// Held returns the bytes in use.
func (b *Budget) Held() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.total
}

// lease is one body's part of a budget. Its fields are guarded by the budget's lock.
type lease struct {
	budget *Budget
	share  string
	held   int
	ended  bool
}

func (l *lease) take(n int) bool {
	b := l.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if l.ended || b.total+n > MaxBuffered || b.held[l.share]+n > MaxShare {
		return false
	}
	l.add(n)
	return true
}

func (l *lease) giveBack(n int) {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	l.add(-min(n, l.held))
}

func (l *lease) end() {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	l.add(-l.held)
	l.ended = true
}

func (l *lease) add(n int) {
	b := l.budget
	if b.held == nil {
		b.held = map[string]int{}
	}
	l.held += n
	b.total += n
	if b.held[l.share] += n; b.held[l.share] == 0 {
		delete(b.held, l.share)
	}
}
