package edtable

import (
	"crypto/ed25519"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A tier is a fixed number of seats for tables of one shape.
type tier struct {
	shape shape
	seats int
	// price is how many valid signatures buy one try for a seat. It is about twenty
	// times the cost of the table or more, counted in standard verifications, so
	// no pattern of traffic makes the two tiers add a tenth to the work.
	price uint64
}

// tiers lists the fastest first. Their seats and the base table fill 32 MiB.
var tiers = [...]tier{
	{shape: wideShape, seats: 6, price: 1024},
	{shape: compactShape, seats: 1024, price: 64},
}

const (
	maxAccounts = 8192
	halfLife    = time.Minute
)

// A keyID is a key's encoding. Two encodings of one point are two keys.
type keyID [ed25519.PublicKeySize]byte

// An account records the valid signatures of one key.
type account struct {
	total uint64 // since the account was opened
	score uint64 // the same count, decayed; the account is closed at zero
	seats [len(tiers)]*seat
}

// A seat is the right to keep one table. It is granted empty, so that the table
// can be built without holding the ledger's lock.
type seat struct {
	shape shape
	table atomic.Pointer[table]
}

// A ledger decides which keys have tables. Only credit changes it.
type ledger struct {
	mu       sync.Mutex
	accounts map[keyID]*account
	seated   [len(tiers)][]*account
	decayed  time.Time
}

// table returns the key's fastest table, or nil if it has none.
func (l *ledger) table(id keyID) *table {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[id]
	if a == nil {
		return nil
	}
	for _, s := range a.seats {
		if s != nil && s.table.Load() != nil {
			return s.table.Load()
		}
	}
	return nil
}

// credit records a valid signature. If that earns the key a seat, credit returns
// it for the caller to fill.
func (l *ledger) credit(id keyID, now time.Time) *seat {
	l.mu.Lock()
	defer l.mu.Unlock()
	if halvings := now.Sub(l.decayed) / halfLife; halvings > 0 {
		l.decay(uint(halvings))
		l.decayed = now
	}
	a := l.accounts[id]
	if a == nil {
		a = l.open(id)
	}
	a.total++
	a.score++
	for i, t := range tiers {
		if a.seats[i] != nil {
			break
		}
		if a.total%t.price == 0 && l.makeRoom(i, a.score) {
			a.seats[i] = &seat{shape: t.shape}
			l.seated[i] = append(l.seated[i], a)
			return a.seats[i]
		}
	}
	return nil
}

// open adds an account. A full ledger decays early, which closes the accounts
// of keys seen once and spares the busy. Every decay takes at least a point from
// each account it visits, so its cost per signature is constant.
func (l *ledger) open(id keyID) *account {
	if l.accounts == nil {
		l.accounts = make(map[keyID]*account)
	}
	for len(l.accounts) >= maxAccounts {
		l.decay(1)
	}
	a := new(account)
	l.accounts[id] = a
	return a
}

// makeRoom reports whether a tier has a seat for a key with this score. A full
// tier unseats its idlest key only for one over twice as busy, so that keys with
// similar traffic do not take turns.
func (l *ledger) makeRoom(tier int, score uint64) bool {
	seated := l.seated[tier]
	if len(seated) < tiers[tier].seats {
		return true
	}
	idlest := 0
	for i, a := range seated {
		if a.score < seated[idlest].score {
			idlest = i
		}
	}
	if score <= 2*seated[idlest].score {
		return false
	}
	seated[idlest].seats[tier] = nil
	l.seated[tier] = slices.Delete(seated, idlest, idlest+1)
	return true
}

// decay halves every score, and drops the accounts and tables that reach zero.
func (l *ledger) decay(halvings uint) {
	maps.DeleteFunc(l.accounts, func(_ keyID, a *account) bool {
		a.score >>= halvings
		return a.score == 0
	})
	for i := range l.seated {
		l.seated[i] = slices.DeleteFunc(l.seated[i], func(a *account) bool { return a.score == 0 })
	}
}

// bytes returns the size of the seated keys' tables.
func (l *ledger) bytes() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := 0
	for i, t := range tiers {
		n += len(l.seated[i]) * t.shape.bytes()
	}
	return n
}
