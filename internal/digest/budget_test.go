package digest

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/quota"
)

// upload reserves what a body of this size holds, and keeps it. It returns how much it got.
func upload(budget *Budget, holder Holder, size int, maxBody int64) int {
	memory := budget.reserve(holder, maxBody)
	for memory.held <= size && memory.grow(chunkSize) {
		continue
	}
	return memory.held
}

func from(address string) Holder {
	client, _ := netip.ParseAddr(address)
	return Holder{Agent: "partner", Client: client}
}

func TestOneClientCannotFillAnAgentsShare(t *testing.T) {
	for _, maxBody := range []int{1 << 10, 10 << 20, MaxShare - 1} {
		for _, addresses := range [][]string{{"192.0.2.1", "::ffff:192.0.2.1"}, {"2001:db8::1", "2001:db8::2"}, {"", ""}} {
			var budget Budget
			for _, address := range addresses {
				upload(&budget, from(address), MaxBuffered, int64(maxBody))
			}
			if budget.Held() != MaxShare {
				t.Errorf("%q hold %d bytes", addresses, budget.Held())
			}
			if got := upload(&budget, from("192.0.2.9"), maxBody, int64(maxBody)); got <= maxBody {
				t.Errorf("beside %q, a body of %d bytes got %d", addresses, maxBody, got)
			}
			if got := upload(&budget, from("192.0.2.10"), MaxBuffered, int64(maxBody)); got != 0 {
				t.Errorf("the agent took %d bytes past its share", got)
			}
		}
	}
}

func TestOtherAgentsLeaveHalfForNamedBots(t *testing.T) {
	var budget Budget
	upload(&budget, Holder{Class: quota.Discovered}, MaxBuffered, 10<<20)
	for i := range 10 {
		upload(&budget, Holder{Class: quota.Registered, Agent: fmt.Sprint(i)}, MaxBuffered, 10<<20)
	}
	for _, name := range []string{"0", "1"} {
		if got := upload(&budget, Holder{Agent: name}, MaxBuffered, 10<<20); got != MaxShare {
			t.Errorf("bot %s got %d bytes", name, got)
		}
	}
}

func TestLargestBodiesFit(t *testing.T) {
	for _, test := range []struct{ bodies, size int }{{1, MaxShare - 1}, {6, 10 << 20}} {
		var budget Budget
		content := make([]byte, test.size)
		for i := range test.bodies + 1 {
			var want error
			if i == test.bodies {
				want = ErrBusy
			}
			if err := new(Body).Check(post(t.Context(), bytes.NewReader(content)), nil, int64(test.size), &budget, from("192.0.2.1")); !errors.Is(err, want) {
				t.Errorf("body %d of %d bytes: got %v, want %v", i, test.size, err, want)
			}
		}
	}
}
