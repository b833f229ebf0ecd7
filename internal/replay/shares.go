package replay

import (
	"cmp"
	"errors"
	"hash/maphash"
	"math"
	"slices"

	"github.com/caddy-web-bot-auth/webbotauth/internal/quota"
)

// The parts of a store's capacity that agents may take, in percent.
const (
	namedPercent         = 80 // each named bot
	registeredPercent    = 30 // each registry agent
	allRegisteredPercent = 40
	discoveredPercent    = 10 // all of them together
	// reservePercent is the last of the room. Other agents cannot take it, nor push a busy named
	// bot into it, so they never lock out a named bot that holds less than this.
	reservePercent = 10
)

var (
	errFull         = errors.New("the nonce store is full")
	errShareFull    = errors.New("this agent's share of the nonce store is full")
	errRegistryFull = errors.New("the registry agents' share of the nonce store is full")
)

// shareID stands for a [Share] in four bytes: the class in the lowest two bits, and a hash of the
// name in the rest. Two agents of one class whose hashes collide merely have one share between them.
type shareID uint32

const (
	classBits = 2
	classMask = 1<<classBits - 1

	discoveredID = shareID(Discovered)
	// The sums over several shares have IDs in the unused fourth class.
	totalID         shareID = classMask
	allRegisteredID shareID = classMask | 1<<classBits
)

func (id shareID) class() Class { return Class(id & classMask) }

// shares keeps one agent, or one class of agents, from taking the room of the others.
type shares struct {
	capacity int
	seed     maphash.Seed
	quota    quota.Quota[shareID]
}

func (s *shares) id(share Share) shareID {
	if share.Class == Discovered {
		return discoveredID
	}
	return shareID(maphash.String(s.seed, share.Name))<<classBits | shareID(share.Class)
}

func (s *shares) part(percent int) int { return s.capacity * percent / 100 }

// limit returns how many nonces one share of a class may hold.
func (s *shares) limit(class Class) int {
	return s.part([...]int{Named: namedPercent, Registered: registeredPercent, Discovered: discoveredPercent}[class])
}

// totalLimit returns how full the store may be for a share to take more.
func (s *shares) totalLimit(id shareID) int {
	reserve := s.part(reservePercent)
	switch {
	case id.class() != Named:
		return s.capacity - reserve
	case s.quota.Held(id) < reserve:
		return s.capacity
	}
	return s.capacity - min(reserve, s.quota.Held(allRegisteredID)+s.quota.Held(discoveredID))
}

// take counts one more nonce against a share, if there is room.
func (s *shares) take(id shareID, name string) error {
	return s.takeWithin(id, name, s.limit(id.class()), s.part(allRegisteredPercent), s.totalLimit(id))
}

// force counts a nonce that was accepted earlier, and so has to be kept whether or not it fits.
func (s *shares) force(id shareID, name string) {
	_ = s.takeWithin(id, name, math.MaxInt, math.MaxInt, math.MaxInt) // cannot fail
}

func (s *shares) takeWithin(id shareID, name string, ownMax, registeredMax, totalMax int) error {
	own := quota.Limit[shareID]{Key: id, Name: name, Max: ownMax, Err: errShareFull}
	total := quota.Limit[shareID]{Key: totalID, Max: totalMax, Err: errFull}
	if id.class() == Registered {
		return s.quota.Take(1, own, quota.Limit[shareID]{Key: allRegisteredID, Max: registeredMax, Err: errRegistryFull}, total)
	}
	return s.quota.Take(1, own, total)
}

func (s *shares) release(id shareID, n int) {
	s.quota.Release(n, id, totalID)
	if id.class() == Registered {
		s.quota.Release(n, allRegisteredID)
	}
}

// ShareFill says how full one share is.
type ShareFill struct {
	Share
	// Held is how many nonces the share has. Limit is how many it could have now: the limit of its
	// class, or less if others have taken the room.
	Held, Limit int
}

// Fill returns the shares that hold anything, by class and name.
func (m *Memory) Fill() []ShareFill {
	s := &m.shares
	var fill []ShareFill
	for id, usage := range s.quota.All() {
		if id.class() > Discovered {
			continue
		}
		room := s.totalLimit(id) - s.quota.Held(totalID)
		if id.class() == Registered {
			room = min(room, s.part(allRegisteredPercent)-s.quota.Held(allRegisteredID))
		}
		fill = append(fill, ShareFill{Share{id.class(), usage.Name}, usage.Held, min(s.limit(id.class()), usage.Held+max(0, room))})
	}
	slices.SortFunc(fill, func(a, b ShareFill) int { return cmp.Or(cmp.Compare(a.Class, b.Class), cmp.Compare(a.Name, b.Name)) })
	return fill
}
