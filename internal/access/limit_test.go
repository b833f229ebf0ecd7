package access

import (
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// limits reads lines such as "gptbot partner 10/s".
func limits(lines ...string) []Limit {
	var all []Limit
	for _, line := range lines {
		words := strings.Fields(line)
		all = append(all, Limit{Who: words[:len(words)-1], Rate: words[len(words)-1]})
	}
	return all
}

// wantBurst spends all that a visitor has, up to 100 requests, and compares how much that was.
func wantBurst(t *testing.T, r *Rules, v visitor, want int) {
	t.Helper()
	got := 0
	for got < 100 && r.Decide(v.get("/")).Action == "" {
		got++
	}
	if got != want {
		t.Errorf("%d requests passed, want %d", got, want)
	}
}

func TestParseRate(t *testing.T) {
	for text, want := range map[string]rate{
		"10/s": {10, 100 * time.Millisecond}, "600/1m": {600, 100 * time.Millisecond}, "1/h": {1, time.Hour},
		"2/d": {2, 12 * time.Hour}, "1/1.5d": {1, 36 * time.Hour}, "3/1m30s": {3, 30 * time.Second}, "5/500ms": {5, 100 * time.Millisecond},
	} {
		if got, err := parseRate(text); got != want || err != nil {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	for text := range strings.FieldsSeq("10 /s 10/ 0/s -1/s 1.5/s 1/0s 1/-1s 1/10 1/week 1/367d 1/99999999d 2/ns 1/s/s 99999999999999999999/s") {
		if _, err := parseRate(text); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("purpose=search", "10/1.5d")
	f.Add("https://partner.example/?a", "1/ns")
	f.Fuzz(func(t *testing.T, who, rate string) {
		r, err := New(Config{Bots: bots, Limits: []Limit{{[]string{who}, rate}}})
		if err != nil {
			return
		}
		if d := r.Decide(partner.get("/")); d != (Decision{}) {
			t.Errorf("the first request is refused: %+v", d)
		}
	})
}

func TestWhoseBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := Config{Limits: limits("impostors 1/m", "gptbot 2/m", "partner 50/m", "* 3/m"), Budgets: NewBudgets(), Site: "a"}
		r := rules(t, c)
		claim := claiming("Googlebot", reason.Unverifiable)
		wantBurst(t, r, person, 100)
		wantBurst(t, r, claiming("Googlebot", reason.Impostor), 1)
		wantBurst(t, r, claim, 3)
		wantBurst(t, r, claiming("Applebot", reason.Unverifiable), 0)
		wantBurst(t, r, claim.from("::ffff:203.0.113.1"), 0)
		wantBurst(t, r, claim.from("203.0.113.2"), 3)
		wantBurst(t, r, claim.from("2001:db8::1"), 3)
		wantBurst(t, r, claim.from("2001:db8::2"), 0)
		wantBurst(t, r, claim.from("2001:db8:0:1::1"), 3)
		wantBurst(t, r, claim.from("unknown"), 3)
		wantBurst(t, r, claiming("Applebot", reason.UnknownClient).from("unknown"), 3)
		wantBurst(t, r, claiming("GPTBot", "").failing(partnerURL, reason.BadSignature), 2)

		wantBurst(t, r, crawler("Googlebot"), 3)
		wantBurst(t, r, crawler("Googlebot-Image").from("192.0.2.9"), 0)
		wantBurst(t, r, crawler("Applebot"), 3)
		wantBurst(t, r, claiming("GPTBot", "").signing(strangerURL), 2)
		wantBurst(t, r, crawler("GPTBot"), 2)
		wantBurst(t, r, partner, 50)
		wantBurst(t, r, person.signing("https://one.example/k"), 3)
		wantBurst(t, r, person.signing("https://two.example/k"), 3)

		c.Site = "b"
		for _, v := range []visitor{claim, crawler("Googlebot"), person.signing("https://one.example/k")} {
			wantBurst(t, rules(t, c), v, 3)
		}
	})
}

func TestRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rules(t, Config{Limits: limits("* 2/5s")})
		wantBurst(t, r, partner, 2)
		d := r.Decide(partner.get("/"))
		if want := (Decision{Status: 429, Action: Limited, Rule: "limit * 2/5s", RetryAfter: 3 * time.Second}); d != want {
			t.Errorf("got %+v", d)
		}
		time.Sleep(d.RetryAfter - time.Second)
		wantBurst(t, r, partner, 0)
		time.Sleep(time.Second)
		wantBurst(t, r, partner, 1)
		time.Sleep(time.Hour)
		wantBurst(t, r, partner, 2)
	})
}

func TestReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets := NewBudgets()
		load := func(line string) *Rules { return rules(t, Config{Limits: limits(line), Budgets: budgets}) }
		for _, v := range []visitor{partner, claiming("GPTBot", reason.Impostor), person.signing(strangerURL)} {
			wantBurst(t, load("* 5/h"), v, 5)
			wantBurst(t, load("* 5/h"), v, 0)
			wantBurst(t, load("* 8/h"), v, 3)
			wantBurst(t, load("* 2/s"), v, 0)
			time.Sleep(time.Second)
			wantBurst(t, load("* 2/s"), v, 2)
		}
	})
}

func TestOnlyWhatPassesIsSpent(t *testing.T) {
	for _, observe := range []bool{false, true} {
		r := rules(t, Config{Limits: limits("* 2/d"), Robots: robotsFile(t, "User-agent: *\nDisallow: /no"), Observe: observe})
		for _, target := range []string{"/no", "/no", "/robots.txt"} {
			r.Decide(partner.get(target))
		}
		wantBurst(t, r, partner, 2)
		if d := r.Decide(partner.get("/")); (d.Status == 0) != observe || d.Action != Limited {
			t.Errorf("observe %v: got %+v", observe, d)
		}
	}
}

func TestBudgetKeepsToItsRate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := rate{rapid.Int64Range(1, 5).Draw(t, "burst"), time.Duration(rapid.IntRange(1, 20).Draw(t, "interval"))}
		var b budget
		var now time.Duration
		capacity := time.Duration(r.burst) * r.interval
		saved := capacity // a plain token bucket, in which a request costs one interval
		for _, pause := range rapid.SliceOf(rapid.IntRange(0, 30)).Draw(t, "pauses") {
			now += time.Duration(pause)
			saved = min(saved+time.Duration(pause), capacity)
			want := max(r.interval-saved, 0)
			if want == 0 {
				saved -= r.interval
			}
			if got := b.spend(now, r); got != want {
				t.Fatalf("at %d the wait is %d, want %d", now, got, want)
			}
		}
	})
}

func TestFloodIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rules(t, Config{Limits: limits("* 3/h")})
		heavy := claiming("GPTBot", reason.Impostor)
		before := testenv.LiveHeap()
		wantBurst(t, r, crawler("Googlebot"), 3)
		wantBurst(t, r, heavy, 3)

		var client netip.Addr
		fake, discovered := claiming("GPTBot", reason.Impostor).get("/"), person.signing(strangerURL).get("/")
		fake.Client = func() netip.Addr { return client }
		for i := range 1_000_000 {
			client = netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
			req := fake
			if i%5 == 0 {
				req, discovered.Verdict.Agent = discovered, client.String()
			}
			if d := r.Decide(req); d.Status != 0 {
				t.Fatalf("newcomer %d: %+v", i, d)
			}
		}
		if grown := testenv.LiveHeap() - before; grown > 4<<20 {
			t.Errorf("the heap grew by %d bytes", grown)
		}
		wantBurst(t, r, crawler("Googlebot"), 0)
		wantBurst(t, r, heavy, 0)
		wantBurst(t, r, crawler("GPTBot"), 3)
	})
}

func TestConcurrentSpending(t *testing.T) {
	r := rules(t, Config{Limits: limits("* 100/300d")})
	var passed atomic.Int64
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 50 {
				for _, v := range []visitor{partner, claiming("GPTBot", reason.Impostor)} {
					if r.Decide(v.get("/")).Status == 0 {
						passed.Add(1)
					}
				}
			}
		})
	}
	group.Wait()
	if passed.Load() != 200 {
		t.Errorf("%d requests passed", passed.Load())
	}
}

func BenchmarkLimitParallel(b *testing.B) {
	r := rules(b, Config{Limits: limits("* 1000000/s")})
	var clients atomic.Int64
	b.RunParallel(func(pb *testing.PB) {
		req := claiming("GPTBot", reason.Impostor).from(fmt.Sprintf("2001:db8:%x::1", clients.Add(1))).get("/")
		for pb.Next() {
			r.Decide(req)
		}
	})
}
